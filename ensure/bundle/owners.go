package bundle

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// owners follows owner references, as the garbage collector does. It remembers
// what it reads, and is safe for concurrent use.
type owners struct {
	op *operation

	mu sync.Mutex
	// above holds the owner references of each owner that has been read.
	above map[types.UID][]metav1.OwnerReference
	// claims holds what is known of each namespace's volume claims.
	claims map[string]claimOwners
}

// claimOwners names, for each object that owns a volume claim, one such claim.
type claimOwners struct {
	byUID map[types.UID]string
	// err is why there may be more.
	err error
}

func newOwners(op *operation) *owners {
	return &owners{op: op, above: map[types.UID][]metav1.OwnerReference{}, claims: map[string]claimOwners{}}
}

// ancestors returns the UIDs of the owner that an object in namespace refers to,
// and of all above it. Beside an error it returns those that it could read.
func (o *owners) ancestors(ctx context.Context, namespace string, ref metav1.OwnerReference) (sets.Set[types.UID], error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	found := sets.New[types.UID]()
	return found, o.climb(ctx, namespace, ref, found)
}

func (o *owners) climb(ctx context.Context, namespace string, ref metav1.OwnerReference, found sets.Set[types.UID]) error {
	if found.Has(ref.UID) {
		return nil
	}
	found.Insert(ref.UID)
	above, known := o.above[ref.UID]
	if !known {
		owner, err := o.find(ctx, namespace, ref)
		if err != nil {
			return fmt.Errorf("get the owner %s %s: %w", ref.Kind, ref.Name, err)
		}
		if owner != nil && owner.GetUID() == ref.UID {
			above = owner.GetOwnerReferences()
		}
		o.above[ref.UID] = above
	}
	var errs []error
	for _, next := range above {
		errs = append(errs, o.climb(ctx, namespace, next, found))
	}
	return batch.Join(errs...)
}

// find returns nil if there is no such owner.
func (o *owners) find(ctx context.Context, namespace string, ref metav1.OwnerReference) (object.Object, error) {
	mapping, err := o.op.cluster.resolve(ctx, schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	if meta.IsNoMatchError(err) || object.CheckName(ref.Name) != nil {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return remote.Find(ctx, o.op.cluster.api.Client(resource.PlaceOf(mapping, namespace), resource.Metadata), ref.Name)
}

// claimOf names a volume claim that would go with owner, or gives "".
func (o *owners) claimOf(ctx context.Context, owner object.Object) (string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	known, read := o.claims[owner.GetNamespace()]
	if !read {
		known = o.readClaims(ctx, owner.GetNamespace())
		o.claims[owner.GetNamespace()] = known
	}
	if claim := known.byUID[owner.GetUID()]; claim != "" {
		return claim, nil
	}
	return "", known.err
}

func (o *owners) readClaims(ctx context.Context, namespace string) claimOwners {
	mapping, err := o.op.cluster.resolve(ctx, kinds.VolumeClaim.WithVersion("v1"))
	var claims []object.Object
	if err == nil {
		claims, err = listItems(ctx, o.op.cluster.api.Client(resource.PlaceOf(mapping, namespace), resource.Metadata), "")
	}
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) { // a fake that has no such kind
		return claimOwners{}
	}
	if err != nil {
		return claimOwners{err: fmt.Errorf("list persistentvolumeclaims: %w", err)}
	}
	known := claimOwners{byUID: map[types.UID]string{}}
	for _, claim := range claims {
		found := sets.New[types.UID]()
		for _, ref := range claim.GetOwnerReferences() {
			if ref.APIVersion != "v1" || ref.Kind != kinds.Pod.Kind { // a Pod's own claim is scratch space
				known.err = cmp.Or(known.err, o.climb(ctx, claim.GetNamespace(), ref, found))
			}
		}
		for uid := range found {
			known.byUID[uid] = kinds.Describe(kinds.VolumeClaim.Kind, claim.GetNamespace(), claim.GetName())
		}
	}
	return known
}
