package bundle_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	memberLabel = "applyset.kubernetes.io/part-of"
	versionKey  = "example.com/version"
)

var (
	simulatedID = bundle.ID{Namespace: "shop", Name: "app"}

	errLost    = errors.New("lost")
	errPartial = errors.New("returned nil without its whole version")
	errOrphan  = errors.New("did not converge")
)

// release returns one version of the simulated application. Each has objects, kinds
// and namespaces that the others lack.
func release(version int) contract.Objects {
	objects := contract.Objects{contract.ConfigMap("a"), contract.Account("b"), contract.ConfigMap(fmt.Sprint("only-", version))}
	switch version {
	case 0:
		objects = append(objects, contract.Claim("data", corev1.ReadWriteOnce), contract.Secret("password", "k", "v"))
	case 1:
		objects = append(objects, contract.ClusterRole("one"), contract.Secret("password", "k", "v"))
	case 2:
		objects = append(objects, contract.In("other", contract.Account("two")), contract.Claim("more", corev1.ReadWriteOnce))
	}
	for _, obj := range objects {
		contract.Annotated(obj, versionKey, strconv.Itoa(version))
	}
	return objects
}

// world is the simulated cluster, with what must be true of it.
type world struct {
	t *testing.T
	*ensuretest.Cluster
	// protected holds the objects that must never go, and keyed those that must
	// keep someone's annotation for as long as they exist.
	protected map[types.UID]string
	keyed     sets.Set[types.UID]
	// foreign holds the version of each object that no call may write.
	foreign map[types.UID]string
}

func newWorld(t *testing.T) *world {
	return &world{t: t, Cluster: ensuretest.New(), protected: map[types.UID]string{}, keyed: sets.New[types.UID](), foreign: map[types.UID]string{}}
}

func (w *world) objects() (all []*unstructured.Unstructured) {
	for _, gvk := range fewKinds() {
		list, err := w.Dynamic.Resource(kinds.Guess(gvk, nil).Resource).List(w.t.Context(), metav1.ListOptions{})
		require.NoError(w.t, err)
		for i := range list.Items {
			all = append(all, &list.Items[i])
		}
	}
	w.Client.ClearActions()
	return all
}

func (w *world) client(obj ensure.Object) ensure.Client[*unstructured.Unstructured] {
	return backend(w.Cluster).Resource(w.t, obj)
}

func isMember(obj ensure.Object) bool {
	return simulatedID.Selector().Matches(labels.Set(obj.GetLabels()))
}

// meddle is one act of the foreign writer.
func (w *world) meddle(random *rand.Rand) {
	all := slices.DeleteFunc(w.objects(), func(obj *unstructured.Unstructured) bool { return !isMember(obj) })
	if len(all) == 0 || random.IntN(8) == 0 { // it takes a name that a release wants
		theirs := contract.ConfigMap(fmt.Sprint("only-", random.IntN(3)))
		if created, err := w.Client.CoreV1().ConfigMaps("shop").Create(w.t.Context(), theirs, metav1.CreateOptions{}); err == nil {
			w.protected[created.UID] = "someone's " + created.Name
			w.foreign[created.UID] = ""
		}
		return
	}
	obj := all[random.IntN(len(all))]
	switch act := random.IntN(4); {
	case act == 0:
		contract.Annotated(obj, "helm.sh/resource-policy", "keep")
		w.protected[obj.GetUID()] = "the marked " + obj.GetName()
	case act == 1 && obj.GetName() != "a" && obj.GetName() != "b":
		obj.SetLabels(labels.Set{memberLabel: "another"})
		obj.SetOwnerReferences(nil)
		w.protected[obj.GetUID()] = "another bundle's " + obj.GetName()
		w.foreign[obj.GetUID()] = obj.GetAnnotations()[versionKey]
	default:
		contract.Annotated(obj, "theirs", "x")
		w.keyed.Insert(obj.GetUID())
	}
	_, err := w.client(obj).Update(w.t.Context(), obj, metav1.UpdateOptions{FieldManager: "someone-else"})
	require.NoError(w.t, err)
}

// checkNothingLost runs after every write, and stands in for the garbage collector.
func (w *world) checkNothingLost() error {
	all := w.objects()
	present := sets.New[types.UID]()
	for _, obj := range all {
		present.Insert(obj.GetUID())
	}
	for _, obj := range all {
		uid := obj.GetUID()
		annotations := obj.GetAnnotations()
		if obj.GetKind() == kinds.VolumeClaim.Kind || annotations["kubekeep/initial"] != "" {
			w.protected[uid] = "the data in " + obj.GetName()
		}
		if owners := obj.GetOwnerReferences(); len(owners) > 0 && !present.Has(owners[0].UID) {
			return fmt.Errorf("%w: %s, to the garbage collector", errLost, obj.GetName())
		}
		if w.keyed.Has(uid) && annotations["theirs"] == "" {
			return fmt.Errorf("%w: someone's key in %s", errLost, obj.GetName())
		}
		if version, theirs := w.foreign[uid]; theirs && (annotations[versionKey] != version || isMember(obj)) {
			return fmt.Errorf("%w: %s was written over", errLost, w.protected[uid])
		}
	}
	for uid, what := range w.protected {
		if !present.Has(uid) {
			return fmt.Errorf("%w: %s", errLost, what)
		}
	}
	return nil
}

// checkHolds requires that the objects are there in their version, but for those
// that someone has taken away. With exactly, every other member must be one to keep.
func (w *world) checkHolds(objects contract.Objects, exactly bool) error {
	wanted := map[string]ensure.Object{}
	for _, obj := range objects {
		wanted[obj.GetName()] = obj
	}
	for _, obj := range w.objects() {
		want := wanted[obj.GetName()]
		delete(wanted, obj.GetName())
		_, theirs := w.foreign[obj.GetUID()]
		version := obj.GetAnnotations()[versionKey]
		switch {
		case theirs:
		case want != nil && (version != want.GetAnnotations()[versionKey] || !isMember(obj)):
			return fmt.Errorf("%s has version %q", obj.GetName(), version)
		case want != nil && obj.GetName() == "password" && w.protected[obj.GetUID()] == "":
			return errors.New("the password is not protected")
		case want == nil && exactly && isMember(obj) && w.protected[obj.GetUID()] == "":
			return fmt.Errorf("%s is left over", obj.GetName())
		}
	}
	if len(wanted) > 0 {
		return fmt.Errorf("%v are missing", slices.Sorted(maps.Keys(wanted)))
	}
	return nil
}
