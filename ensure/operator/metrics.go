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

// call is a function whose time is observed.
type call int

const (
	ensureCall call = iota
	deleteCall
	childrenCall
	finalizeCall
)

// metrics are those of one owner. A nil *metrics records nothing.
type metrics struct {
	owner   string
	objects *prometheus.CounterVec
	// durations holds the series of each call.
	durations []prometheus.Observer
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
	series := []prometheus.Observer{
		ensureCall:   durations.WithLabelValues(owner, "Ensure"),
		deleteCall:   durations.WithLabelValues(owner, "Delete"),
		childrenCall: durations.WithLabelValues(owner, "Children.Ensure"),
		finalizeCall: durations.WithLabelValues(owner, "Children.Finalize"),
	}
	return &metrics{owner, objects, series}, errors.Join(objectsErr, durationsErr)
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
	counter, invalid := m.objects.GetMetricWithLabelValues(m.owner, gvk.Group, gvk.Kind, string(action))
	if invalid == nil { // an unstructured object's kind may be any bytes
		counter.Inc()
	}
}

func (m *metrics) countAll(report bundle.Report) {
	for _, change := range report.Changes {
		m.count(change.GVK, change.Action, change.Err)
	}
}

func (m *metrics) observe(c call, start time.Time) {
	if m != nil {
		m.durations[c].Observe(time.Since(start).Seconds())
	}
}
