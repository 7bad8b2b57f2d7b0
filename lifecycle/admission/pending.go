package admission

import (
	"bytes"
	"context"

	"github.com/go-logr/logr"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
)

// A replica starts before its Service sends it calls. If it registered a new webhook at once,
// only replicas that lack the webhook would be called. So while there are such replicas, the
// webhook is pending: its configuration has only a probe's entry, until a probe arrives.

// isPending reports whether live, which may be nil, has only a probe's entry of ours.
func isPending(live *configuration) bool { return ownEntry(live) == nil && anyOwnEntry(live) != nil }

// pendingLabels differ from probeLabels, so that Probe waits for the webhook itself.
func (c Config) pendingLabels() labels.Set {
	return labels.Set{"admission.kubekeep/pending": c.labelValue()}
}

// mayBePending leaves out a shared configuration, which registerPending could not create.
func mayBePending(live *configuration) bool { return ownEntry(live) == nil && !isShared(live) }

// beginPending makes the webhook pending if it is new, and a live replica lacks it.
func (w *Webhook) beginPending(ctx context.Context, c *lifecycle.Catacomb, live *configuration) error {
	// Without a ServeMux, nothing shows which Leases are this replica's.
	if w.mux == nil || !mayBePending(live) {
		return nil
	}
	lacking, err := w.install.someReplicaLacks(ctx, w.config.labelValue())
	if !lacking {
		return err
	}
	logr.FromContextOrDiscard(ctx).Info("other replicas lack the webhook; it is registered once the API server reaches one that has it", "webhook", w.config.Name)
	w.pending.Store(true)
	if w.config.Probe {
		return nil
	}
	return w.mountProbe(c)
}

// checkPending ends the wait if another replica has, or if no replica lacks the webhook any
// more. A replica that is joining has only just asked that.
func (w *Webhook) checkPending(ctx context.Context, live *configuration, joining bool) error {
	if !mayBePending(live) {
		w.pending.Store(false)
	}
	if joining || !w.pending.Load() {
		return nil
	}
	lacking, err := w.install.someReplicaLacks(ctx, w.config.labelValue())
	if !lacking && err == nil {
		w.pending.Store(false)
	}
	return err
}

// probeWhilePending ends the wait when the API server reaches a replica that has the webhook.
func (w *Webhook) probeWhilePending(ctx context.Context) error {
	if w.probeWhile(ctx, w.config.pendingLabels(), w.pending.Load) == nil {
		w.pending.Store(false)
		w.keeper.Poke()
	}
	return nil
}

// registerPending never updates live, as that could take out the entry that another replica
// has just registered. It replaces a configuration whose CA is out of date.
func (w *Webhook) registerPending(ctx context.Context, desired, live *configuration) error {
	entry := w.config.probeEntry(*ownEntry(desired), w.config.pendingLabels())
	entry.ClientConfig.CABundle = ownEntry(desired).ClientConfig.CABundle
	desired.Webhooks = []registrationv1.MutatingWebhook{entry}
	if isPending(live) {
		sameCA := bytes.Equal(anyOwnEntry(live).ClientConfig.CABundle, entry.ClientConfig.CABundle)
		if sameCA || w.config.Certificates == nil {
			return nil
		}
	}
	if live != nil {
		if err := w.registry.remove(ctx, live); err != nil {
			return err
		}
	}
	_, err := w.registry.ensure(ctx, desired, ensure.CreateOnly())
	return err
}
