package admission

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apilabels "k8s.io/apimachinery/pkg/labels"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/labels"
)

// Replicas of one release must want the same configuration, or they would fight. So what a
// replica cannot look up, it takes from the configuration, where another may have put it.

// ownPodsAnnotation holds the Service's selector, for when the Service is gone.
const ownPodsAnnotation = "admission.kubekeep/own-pods"

// desired returns what to register in place of live, which may be nil.
func (w *Webhook) desired(bundle []byte, live *configuration) *configuration {
	config := w.config
	if len(w.selector) > 0 {
		config.OwnPods = w.selector
		config.Annotations = labels.Merge(config.Annotations, labels.Set{ownPodsAnnotation: w.selector.String()})
	}
	desired := config.configuration(bundle)
	desired.OwnerReferences = w.owners(live)
	return desired
}

// owners has the garbage collector remove the configuration with the namespace. The
// replicas cannot, as their account goes at the same time.
func (w *Webhook) owners(live *configuration) []metav1.OwnerReference {
	if isShared(live) {
		return nil
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: kinds.Namespace.Kind, Name: w.config.Namespace, UID: w.namespaceUID}
	if owner.UID != "" {
		return []metav1.OwnerReference{owner}
	}
	if live == nil {
		return nil
	}
	isOther := func(r metav1.OwnerReference) bool { return r.Kind != owner.Kind || r.Name != owner.Name }
	return slices.DeleteFunc(slices.Clone(live.OwnerReferences), isOther)
}

// findNamespace goes on without it if the account may not read it.
func (w *Webhook) findNamespace(ctx context.Context) error {
	namespace, err := w.config.Client.CoreV1().Namespaces().Get(ctx, w.config.Namespace, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err):
		logr.FromContextOrDiscard(ctx).Info("the webhook may outlast its namespace; let the account get that Namespace", "webhook", w.config.Name)
	case apierrors.IsNotFound(err): // a fake needs none
	case err != nil:
		return fmt.Errorf("get Namespace %s: %w", w.config.Namespace, err)
	default:
		w.namespaceUID = namespace.UID
	}
	return nil
}

// findOwnPods looks each time, as the Service may be created after the start. The selector
// outlasts the Service, so that the Pods of a reinstall can start.
func (w *Webhook) findOwnPods(ctx context.Context, live *configuration) error {
	c := w.config
	if len(c.OwnPods) > 0 || c.Service == "" || c.ReviewOwnObjects || !c.covers("", "pods") {
		return nil
	}
	service, err := ensure.Get(ctx, c.Client.CoreV1().Services(c.Namespace), c.Service)
	if err == nil {
		w.selector = service.Spec.Selector
		return nil
	}
	if !apierrors.IsNotFound(err) {
		return fmt.Errorf("find the webhook's own Pods, as Config.OwnPods is empty: %w", err)
	}
	if registered := registeredSelector(live); len(registered) > 0 {
		w.selector = registered
	}
	return nil
}

// registeredSelector returns nil if live has no valid one.
func registeredSelector(live *configuration) labels.Set {
	if live == nil {
		return nil
	}
	selector, err := apilabels.ConvertSelectorToLabelsMap(live.Annotations[ownPodsAnnotation])
	if err != nil {
		return nil
	}
	return selector
}
