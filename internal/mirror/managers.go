package mirror

import (
	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// sharedManagers lets objects share equal field sets. They are often half of an
// object's memory, and nearly the same for all objects that one program writes.
type sharedManagers struct {
	typed   *lru.Cache[fingerprint.Sum, *metav1.FieldsV1]
	untyped *lru.Cache[fingerprint.Sum, any]
}

func newSharedManagers() *sharedManagers {
	const size = 256
	return &sharedManagers{bounded.NewLRU[fingerprint.Sum, *metav1.FieldsV1](size), bounded.NewLRU[fingerprint.Sum, any](size)}
}

// share changes obj, which nobody else may have yet.
func (s *sharedManagers) share(obj object.Object) {
	if u, untyped := obj.(runtime.Unstructured); untyped {
		for _, entry := range tree.List(tree.Map(u.UnstructuredContent()["metadata"])["managedFields"]) {
			if fields := tree.Map(entry); fields != nil {
				fields["fieldsV1"] = shared(s.untyped, fields["fieldsV1"])
			}
		}
		return
	}
	entries := obj.GetManagedFields()
	for i := range entries {
		entries[i].FieldsV1 = shared(s.typed, entries[i].FieldsV1)
	}
}

func shared[T any](known *lru.Cache[fingerprint.Sum, T], value T) T {
	sum := fingerprint.Sum(0).Value(value)
	if earlier, found := known.Get(sum); found {
		return earlier
	}
	known.Add(sum, value)
	return value
}
