package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/go-logr/logr"
	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Operator writes objects under one field manager. Make one for each program, and
// keep it.
type Operator struct {
	owner  string
	scheme *runtime.Scheme
	api    resource.API
	// manager is nil for an Operator from ForClient.
	manager manager.Manager
	// watch is set, and started is closed, once the manager runs.
	watch   atomic.Pointer[mirror.Mirror]
	started chan struct{}

	recorder option.Recorder
	// defaults comes after the caller's options, and fills in what they left out.
	defaults option.Option
	metrics  *metrics
	clients  *lru.Cache[clientKey, ensure.Client[ensure.Object]]
}

// maxClients bounds for how many pairs of a kind and a namespace [Ensure] remembers
// its verdicts.
const maxClients = 1 << 16

// New returns an Operator that works through a manager, with owner as the field
// manager. Its watches run for as long as the manager does. It records Events under the
// name owner, and adds its metrics to the manager's registry.
func New(mgr manager.Manager, owner string) (*Operator, error) {
	if mgr == nil {
		return nil, errors.New("new operator: the manager is nil")
	}
	api, err := resource.Connect(mgr.GetConfig())
	if err != nil {
		return nil, fmt.Errorf("new operator: %w", err)
	}
	op, err := newOperator(api, mgr.GetScheme(), owner)
	if err != nil {
		return nil, err
	}
	op.manager = mgr
	op.recorder = mgr.GetEventRecorder(owner)
	if op.metrics, err = registerMetrics(owner); err == nil {
		err = mgr.Add(watches{op})
	}
	if err != nil {
		return nil, fmt.Errorf("new operator: %w", err)
	}
	return op, nil
}

// ForClient returns an Operator that works through any client, controller-runtime's fake
// too. It has no watch, so every call reads. It records no Events and no metrics.
func ForClient(c client.Client, owner string) (*Operator, error) {
	if c == nil {
		return nil, errors.New("new operator: the client is nil")
	}
	return newOperator(clientAPI{c}, c.Scheme(), owner)
}

func newOperator(api resource.API, scheme *runtime.Scheme, owner string) (*Operator, error) {
	if err := object.CheckOwner(owner); err != nil {
		return nil, fmt.Errorf("new operator: %w", err)
	}
	op := &Operator{
		owner:   owner,
		scheme:  scheme,
		api:     api,
		started: make(chan struct{}),
		clients: bounded.NewLRU[clientKey, ensure.Client[ensure.Object]](maxClients),
	}
	op.defaults = option.New(op.addDefaults)
	return op, nil
}

func (op *Operator) addDefaults(settings *option.Settings) {
	settings.Scheme = cmp.Or(settings.Scheme, op.scheme)
	settings.RecordExists = false
	settings.ParentMayLackUID = op.manager == nil
	if settings.Recorder == nil {
		settings.Recorder = op.recorder
		settings.Regarding = settings.Parent
	}
	// A reference that is put back now would have the child deleted after all.
	if settings.Controlled && isOrphaning(settings.Parent) {
		settings.Invalid = fmt.Errorf("its parent: %w, and is orphaning its children", ensure.ErrTerminating)
	}
}

func isOrphaning(parent object.Object) bool {
	if object.IsNil(parent) || parent.GetDeletionTimestamp() == nil {
		return false
	}
	return slices.Contains(parent.GetFinalizers(), metav1.FinalizerOrphanDependents)
}

// watches is the manager's runnable that gives the watches their lifetime.
type watches struct{ op *Operator }

// NeedLeaderElection is false, as a webhook or a controller may run on every replica.
// No kind is watched before its first use.
func (watches) NeedLeaderElection() bool { return false }

func (w watches) Start(ctx context.Context) error {
	op := w.op
	ctx = logr.NewContext(ctx, op.manager.GetLogger().WithName("kubekeep"))
	isOwn := func(obj object.Object) bool { return object.WrittenBy(obj, op.owner) }
	op.watch.Store(mirror.New(ctx, op.api, nil, isOwn))
	close(op.started)
	<-ctx.Done()
	return nil
}
