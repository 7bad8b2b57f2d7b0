package kinds_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// A generated accessor takes a namespace exactly when its kind has one.
func TestTablesAgreeWithTheClientset(t *testing.T) {
	checked := 0
	for group := range reflect.TypeFor[kubernetes.Interface]().Methods() {
		for accessor := range group.Type.Out(0).Methods() {
			if accessor.Type.NumOut() != 1 || accessor.Name == "RESTClient" {
				continue
			}
			get, ok := accessor.Type.Out(0).MethodByName("Get")
			if !ok {
				continue
			}
			gvks, _, err := scheme.Scheme.ObjectKinds(reflect.New(get.Type.Out(0).Elem()).Interface().(runtime.Object))
			require.NoError(t, err)
			assert.True(t, kinds.BuiltIn(gvks[0]), gvks[0])
			assert.Equal(t, accessor.Type.NumIn() == 0, kinds.ClusterScoped(gvks[0].GroupKind()), gvks[0])
			checked++
		}
	}
	require.Greater(t, checked, 100)
}
