package admission

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/labels"
)

// probeAnswer can reach the prober only by way of the API server.
const probeAnswer = "the kubekeep probe has arrived"

func answerProbe(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	return Deny(probeAnswer), nil
}

// Probe returns nil once the API server has called the webhook, which proves
// that it has loaded the registration, reaches the server and trusts its
// certificate. It makes dry-run requests until then, or until ctx ends. It needs
// Config.Probe.
//
// Behind a Service any replica may answer, and none gets calls before its Pod is
// ready. So hold back dependent work on it, not the Pod's own readiness.
func (w *Webhook) Probe(ctx context.Context) error {
	if !w.config.Probe {
		return fmt.Errorf("probe webhook %q: Config.Probe is not set", w.config.Name)
	}
	if err := w.probeWhile(ctx, w.config.probeLabels(), func() bool { return true }); err != nil {
		return fmt.Errorf("probe webhook %q: %w", w.config.Name, err)
	}
	return nil
}

// probeWhile makes dry-run requests for a Lease with these labels, for as long as they are
// needed. It returns nil once one has reached a replica.
func (w *Webhook) probeWhile(ctx context.Context, set labels.Set, needed func() bool) error {
	lease := &coordinationv1.Lease{GenerateName: "probe-", Labels: set}
	last := errors.New("the API server does not call it")
	for delay := 10 * time.Millisecond; needed(); delay = min(2*delay, time.Second) {
		_, err := w.roster.client.Create(ctx, lease, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && strings.Contains(err.Error(), probeAnswer) {
			return nil
		}
		if err != nil && ctx.Err() == nil {
			last = err
		}
		if ended := await.Sleep(ctx, delay); ended != nil {
			return fmt.Errorf("%w: %w", last, ended)
		}
	}
	return last
}
