package operator

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// The values of the label "call".
const (
	ensureCall   = "Ensure"
	deleteCall   = "Delete"
	childrenCall = "Children.Ensure"
	finalizeCall = "Children.Finalize"
)

// metrics are those of one owner. A nil *metrics records nothing.
type metrics struct {
	owner     string
	objects   *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

func registerMetrics(owner string) (*metrics, error) {
	objects, objectsErr := register(prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "kubekeep_objects_total",
		Help: "Objects that calls have handled, by what was done with them.",
	}, []string{"owner", "group", "kind", "action"}))
	durations, durationsErr := register(prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "kubekeep_call_duration_seconds",
		Help:    "How long calls have taken.",
		Buckets: prometheus.ExponentialBuckets(10e-6, 4, 12),
	}, []string{"owner", "call"}))
	return &metrics{owner, objects, durations}, errors.Join(objectsErr, durationsErr)
}

// register returns the collector that is there already, if another Operator came first.
func register[C prometheus.Collector](collector C) (C, error) {
	err := ctrlmetrics.Registry.Register(collector)
	if already, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, same := already.ExistingCollector.(C); same {
			return existing, nil
		}
	}
	return collector, err
}

func (m *metrics) count(gvk schema.GroupVersionKind, action ensure.Action, err error) {
	if m == nil {
		return
	}
	if err != nil {
		action = bundle.Failed
	}
	m.objects.WithLabelValues(m.owner, gvk.Group, gvk.Kind, string(action)).Inc()
}

func (m *metrics) countAll(report bundle.Report) {
	for _, change := range report.Changes {
		m.count(change.GVK, change.Action, change.Err)
	}
}

func (m *metrics) observe(call string, start time.Time) {
	if m != nil {
		m.durations.WithLabelValues(m.owner, call).Observe(time.Since(start).Seconds())
	}
}
