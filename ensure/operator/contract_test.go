package operator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clientsetfake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/test/operatortest"
)

// backend gives the suites' client-go clients the objects of the rig's fake.
func (r *rig) backend() contract.Backend {
	typed := clientsetfake.NewClientset()
	typed.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		live, err := r.forward(action)
		if err != nil {
			return true, nil, err
		}
		obj, err := scheme.Scheme.New(live.GroupVersionKind())
		require.NoError(r, err)
		return true, obj, runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, obj)
	})
	untyped := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	untyped.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		live, err := r.forward(action)
		return true, live, err
	})
	return contract.Backend{Client: typed, Dynamic: untyped, Namespace: "shop", MarkReady: r.markReady, TakeWrites: r.takeWrites}
}

func (r *rig) markReady(obj runtime.Object) error {
	gvk, err := object.KindOf(obj.(ensure.Object))
	require.NoError(r, err)
	u, err := object.Unstructured(obj.(ensure.Object), gvk)
	require.NoError(r, err)
	live(r, u).Object["status"] = simulate.ReadyStatus(u)
	return r.client.Status().Update(r.Context(), u)
}

var builtInKinds = testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)

func (r *rig) kindOf(resource schema.GroupVersionResource) schema.GroupVersionKind {
	if kind, custom := map[string]string{"mice": "Mouse", "customresourcedefinitions": "CustomResourceDefinition"}[resource.Resource]; custom {
		return resource.GroupVersion().WithKind(kind)
	}
	gvk, err := builtInKinds.KindFor(resource)
	require.NoError(r, err)
	return gvk
}

func (r *rig) forward(action clienttesting.Action) (*unstructured.Unstructured, error) {
	ctx := context.Background()
	u := &unstructured.Unstructured{}
	if write, carries := action.(clienttesting.CreateAction); carries {
		data, err := json.Marshal(write.GetObject())
		require.NoError(r, err)
		require.NoError(r, json.Unmarshal(data, &u.Object))
	}
	if named, ok := action.(clienttesting.GetAction); ok {
		u.SetName(named.GetName())
	}
	u.SetGroupVersionKind(r.kindOf(action.GetResource()))
	u.SetNamespace(action.GetNamespace())
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		return u, r.client.Get(ctx, client.ObjectKeyFromObject(u), u)
	case clienttesting.CreateActionImpl:
		return u, r.client.Create(ctx, u, client.FieldOwner(action.CreateOptions.FieldManager))
	case clienttesting.UpdateActionImpl:
		if action.Subresource != "" {
			return u, r.client.Status().Update(ctx, u)
		}
		return u, r.client.Update(ctx, u, client.FieldOwner(action.UpdateOptions.FieldManager))
	case clienttesting.PatchActionImpl:
		return u, r.client.Patch(ctx, u, client.RawPatch(action.PatchType, action.Patch), &client.PatchOptions{
			FieldManager: action.PatchOptions.FieldManager, Force: action.PatchOptions.Force,
		})
	case clienttesting.DeleteActionImpl:
		return u, r.client.Delete(ctx, u)
	}
	return nil, fmt.Errorf("%s is not forwarded", action.GetVerb())
}

func TestContractOnTheFake(t *testing.T) {
	for variant, newFake := range fakeBuilders() {
		t.Run(variant, func(t *testing.T) {
			newBackend := func(t *testing.T) contract.Backend {
				r := newRig(t, newFake())
				b := operatortest.WithSingle(r.backend(), r.client)
				return operatortest.WithChildren(t, b, r.operator(), r.parent)
			}
			contract.Run(t, newBackend, contract.Except(beyondTheFake(variant), contract.Singles(), contract.ChildSets()))
		})
	}
}

// beyondTheFake gives the reason for each test that the fake cannot show.
func beyondTheFake(variant string) map[string]string {
	const (
		noUID        = "the fake gives no object a UID"
		noValidation = "the fake validates nothing, and has no immutable field"
		noCondition  = "the fake ignores the preconditions of an apply"
		noCRD        = "the fake never marks a CRD as established"
		noReset      = "the fake does not let a client clear managedFields"
		noManagers   = "the fake hides managedFields, so only the operator's own finished writes are known"
	)
	reasons := map[string]string{
		"ControlledBy":                          noUID,
		"a given claim does not go":             noUID,
		"a restored claim":                      noUID,
		"cleanup spares a successor":            noUID,
		"prune keeps a claim that":              noUID,
		"prune keeps a custom resource":         noUID,
		"RecreateIfImmutable ":                  noValidation,
		"a StatefulSet that takes its claims":   noValidation,
		"a recreate keeps":                      noValidation,
		"a recreate goes":                       noValidation,
		"an object that is too large":           noValidation,
		"only AllowDataLoss recreates":          noValidation,
		"the summary says that every":           noValidation,
		"32 callers that apply":                 noCondition,
		"a create that loses":                   noCondition,
		"an object deleted or replaced":         noCondition,
		"a kind whose CRD is gone":              noCRD,
		"prune keeps the Namespace and the CRD": noCRD,
		"Adopt takes in a restored member":      noReset,
		"prune keeps a member restored":         noReset,
		"the old rollout's status":              "the fake counts no generations",
	}
	if variant == "default" {
		for _, name := range []string{"TakeOver drops", "a Secret holds data until", "a key added or dropped", "a lost reply"} {
			reasons[name] = noManagers
		}
	}
	return reasons
}
