package bundle

import (
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// operation is one call on one bundle.
type operation struct {
	options
	cluster *Cluster
	id      ID
	parent  *parent
	// applySet, selector and manager are derived from id.
	applySet, selector, manager string

	reporting sync.Mutex
}

func newOperation(cluster *Cluster, id ID, opts []Option) (*operation, error) {
	o, err := newOptions(opts)
	if err = errors.Join(err, cluster.validate(), id.validate()); err != nil {
		return nil, err
	}
	applySet := id.applySet()
	return &operation{
		options: o, cluster: cluster, id: id, applySet: applySet, selector: memberLabel + "=" + applySet, manager: id.manager(),
		parent: &parent{id: id, client: cluster.api.Client(configMapsIn(id.Namespace), resource.Typed), places: places{}},
	}, nil
}

// member is one object that an operation writes or deletes.
type member struct {
	Change
	place resource.Place
	tier  tier
	// live is the object as last seen, if it was.
	live apply.Object

	// The rest is for a desired object only.
	source  ensure.Object
	job     apply.Job
	seen    bool
	outcome apply.Outcome
}

func newMember(at resource.Place, name string) *member {
	return &member{Change: Change{GVK: at.GroupVersionKind, Namespace: at.Namespace, Name: name, Action: Skipped}, place: at, tier: tierOf(at.GroupVersionKind)}
}

// identity is the same under every API version.
type identity struct {
	kind            schema.GroupKind
	namespace, name string
}

func (m *member) identity() identity { return identity{m.GVK.GroupKind(), m.Namespace, m.Name} }

func (m *member) ref() apply.Ref { return apply.Ref{GVK: m.GVK, Namespace: m.Namespace, Name: m.Name} }

func (m *member) fail(err error) {
	if err != nil {
		m.Action, m.Err = Failed, err
	}
}

func (op *operation) announce(m *member) {
	if op.progress != nil {
		op.reporting.Lock()
		defer op.reporting.Unlock()
		op.progress(m.Change)
	}
}

func (op *operation) each(members []*member, step func(*member)) {
	batch.Each(len(members), op.concurrency, func(i int) { step(members[i]) })
}

// failures joins the members' errors, each under its object's name.
func failures(members []*member) error {
	var errs []error
	for _, m := range members {
		if m.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", m.ref(), m.Err))
		}
	}
	return batch.Join(errs...)
}

func reportOn(groups ...[]*member) (report Report) {
	for _, members := range groups {
		for _, m := range members {
			report.Changes = append(report.Changes, m.Change)
		}
	}
	return report
}

// wrap names the call and the bundle in err.
func wrap(verb string, id ID, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s bundle %s: %w", verb, id, err)
}
