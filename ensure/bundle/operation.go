package bundle

import (
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// operation is one call on one bundle.
type operation struct {
	options options
	cluster *Cluster
	id      ID
	names
	// owner is built when first needed, which an idle call spares.
	owner func() apply.Owner

	// childSet is set for a call on a child set, which has no parent ConfigMap and no claim.
	childSet *childSet

	parent parent
	// record is the parent as this call last read or wrote it.
	record record
	claim  claim
	// waits counts the times that the call has waited for objects. What it read
	// before a wait may be minutes old.
	waits int
	// intent, if set, returns what the parent is to say of the call while it waits, or "".
	intent func() string
	// atRelease, if set, adds to the record what the call has done by then.
	atRelease func(*record)
	// latePlaces must be in the record under the next claim.
	latePlaces places
	// searchFailed is set if a search for members has passed over a kind that was down.
	searchFailed bool
	// controllers holds the UIDs of the controllers that the call names.
	controllers sets.Set[types.UID]
	admission   ownAdmission

	reporting sync.Mutex
}

// names is how a bundle or a child set marks and finds its members.
type names struct{ applySet, selector, manager string }

func newNames(applySet, manager string) names {
	return names{applySet: applySet, selector: memberLabel + "=" + applySet, manager: manager}
}

func (n names) newOwner() apply.Owner {
	return apply.NewOwner(n.manager, map[string]string{memberLabel: n.applySet})
}

func newOperation(cluster *Cluster, id ID, opts []Option) (*operation, error) {
	o, optionsErr := newOptions(opts)
	if err := cluster.validate(); err != nil {
		return nil, errors.Join(optionsErr, err, id.validate())
	}
	derived, idErr := cluster.namesOf(id)
	if err := errors.Join(optionsErr, idErr); err != nil {
		return nil, err
	}
	op := operationOn(cluster, id, derived, o)
	op.parent = parent{id: id, names: derived, cluster: cluster}
	return op, nil
}

func operationOn(cluster *Cluster, id ID, derived names, o options) *operation {
	return &operation{
		options:     o,
		cluster:     cluster,
		id:          id,
		names:       derived,
		owner:       sync.OnceValue(derived.newOwner),
		controllers: o.controllers(),
	}
}

// client returns a client that writes only while the call holds the claim. In a child
// set, it instead shows its writes to the next call, which reads from the watch.
func (op *operation) client(at resource.Place, form resource.Form) resource.Client {
	client := op.cluster.api.Client(at, form)
	if op.childSet == nil {
		return fencedClient{client, &op.claim.fence}
	}
	if watch := mirror.Of(op.cluster); watch != nil {
		return watch.Noting(client, at, memberLabel, op.applySet)
	}
	return client
}

// mayWait is false in a child set, whose controller is called again by the watch.
func (op *operation) mayWait() bool { return op.childSet == nil }

// announce tells Progress of the member, unless it has been told.
func (op *operation) announce(m *member) {
	if op.options.progress == nil || m.announced {
		return
	}
	m.announced = true
	op.reporting.Lock()
	defer op.reporting.Unlock()
	op.options.progress(m.line())
}

func (op *operation) each(members []*member, step func(*member)) {
	batch.Each(len(members), op.options.concurrency, func(i int) { step(members[i]) })
}

// wrap names the call and the bundle in err.
func wrap(verb string, id ID, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s bundle %s: %w", verb, id, err)
}
