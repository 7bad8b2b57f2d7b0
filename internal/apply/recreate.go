package apply

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// recreate replaces the live object, whose update was refused for an immutable field.
func (w *write) recreate(ctx context.Context, refusal error) (Outcome, error) {
	j := w.job
	if j.Gate == nil && quirks.HoldsData(w.body.Ref.GVK, w.current) && !j.Settings.AllowDataLoss {
		return Outcome{}, fmt.Errorf("recreate: %w: %w", ErrDataLoss, refusal)
	}
	// The server validates and admits a create before it finds the name taken.
	_, err := w.trial().post(ctx, w.withoutHeldValues(w.draft.content))
	if err == nil {
		return Outcome{}, raced{refusal}
	}
	if !apierrors.IsAlreadyExists(err) && !w.fitsOnceDeleted(ctx, err) {
		return Outcome{}, fmt.Errorf("recreate: nothing deleted, as the replacement would be refused: %w", err)
	}
	if j.Gate != nil {
		if err := j.Gate(ctx, w.current); err != nil {
			return Outcome{}, fmt.Errorf("recreate: %w: %w", err, refusal)
		}
	}
	replacement, err := w.replace(ctx)
	if err != nil {
		return Outcome{}, fmt.Errorf("recreate: %w", err)
	}
	outcome, err := w.body.outcome(w.draft.live, replacement)
	outcome.Action = Recreated
	outcome.Before = w.draft.live
	return outcome, err
}

// withoutHeldValues returns content without the ports and addresses that the live
// object holds, which its deletion will free.
func (w *write) withoutHeldValues(content map[string]any) map[string]any {
	content = tree.Clone(content)
	for _, pattern := range w.body.quirks.Exclusive {
		held := sets.New[string]()
		for _, path := range quirks.Expand(w.draft.observed, pattern) {
			value, _ := path.Get(w.draft.observed)
			held.Insert(tree.Hash(value))
		}
		for _, path := range quirks.Expand(content, pattern) {
			if value, _ := path.Get(content); held.Has(tree.Hash(value)) && value != corev1.ClusterIPNone {
				path.Remove(content)
			}
		}
	}
	return content
}

var quotaText = regexp.MustCompile(`exceeded quota: .*, used: (\S+), limited: (\S+)$`)

// fitsOnceDeleted reports whether a quota refuses the replacement only because the
// live object takes its room: the quota is not overdrawn, and refuses a copy of the
// live object in the same words. A quota is the server's last check.
func (w *write) fitsOnceDeleted(ctx context.Context, refusal error) bool {
	words := quotaText.FindStringSubmatch(refusal.Error())
	if words == nil {
		return false
	}
	limits := parseAmounts(words[2])
	for name, used := range parseAmounts(words[1]) {
		if used.Cmp(limits[name]) > 0 {
			return false
		}
	}
	content, err := tree.Desired(w.current, true)
	if err != nil {
		return false
	}
	_, err = w.trial().post(ctx, w.withoutHeldValues(w.body.quirks.Clean(content)))
	return err != nil && strings.HasSuffix(err.Error(), words[0])
}

// parseAmounts reads a list such as "cpu=1,pods=2".
func parseAmounts(text string) map[string]apiresource.Quantity {
	amounts := map[string]apiresource.Quantity{}
	for pair := range strings.SplitSeq(text, ",") {
		name, amount, _ := strings.Cut(pair, "=")
		amounts[name], _ = apiresource.ParseQuantity(amount) // the server printed it
	}
	return amounts
}

// propagation leaves the Pods running if the replacement will adopt them.
func (w *write) propagation() metav1.DeletionPropagation {
	differs := func(field string) bool {
		names := strings.Split(field, ".")
		before, _, _ := unstructured.NestedFieldNoCopy(w.draft.observed, names...)
		after, _, _ := unstructured.NestedFieldNoCopy(w.draft.content, names...)
		return !tree.Equal(before, after) && (!tree.IsEmpty(before) || !tree.IsEmpty(after))
	}
	if fields := w.body.quirks.AdoptsPodsBy; len(fields) > 0 && !slices.ContainsFunc(fields, differs) {
		return metav1.DeletePropagationOrphan
	}
	return metav1.DeletePropagationBackground
}

func (w *write) replace(ctx context.Context) (object.Object, error) {
	name := w.body.Ref.Name
	uid := w.current.GetUID()
	// With the version pinned, no value that is kept can be newer than its copy.
	deleteErr := remote.DeleteVersion(ctx, w.client, w.current, w.propagation())
	if apierrors.IsConflict(deleteErr) {
		return nil, raced{deleteErr}
	}
	// A value that is set once would be lost with the draft, so that is worth the wait.
	if deleteErr == nil && w.job.NoWait && len(w.body.initial) == 0 {
		if old, _ := remote.Find(ctx, w.client, name); old != nil && old.GetDeletionTimestamp() != nil {
			return nil, fmt.Errorf("%w (%s)", ErrTerminating, remote.HeldBy(old))
		}
	}
	waitFailed := false
	if deleteErr == nil {
		deleteErr = remote.WaitGone(ctx, w.client, name, uid)
		waitFailed = deleteErr != nil
	}
	// The object may be gone whatever the error says, and the draft may hold the
	// only copy of a kept value. So go on, even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.job.Settings.Deadline())
	defer cancel()
	if waitFailed && len(w.body.initial) > 0 {
		_ = remote.WaitGone(ctx, w.client, name, uid) // the create shows whether it went
	}
	w.current = nil
	w.edit = edit{}
	for {
		outcome, err := w.create(ctx)
		if err == nil {
			return outcome.Object, nil
		}
		// A quota's controller takes a moment to notice the deletion.
		passing := await.Transient(err) || (deleteErr == nil && quotaText.MatchString(err.Error()))
		switch {
		case passing && await.Sleep(ctx, 250*time.Millisecond) == nil:
		case deleteErr != nil && !apierrors.IsNotFound(deleteErr):
			return nil, fmt.Errorf("delete: %w", deleteErr)
		case apierrors.IsConflict(err):
			return nil, raced{err}
		default:
			return nil, err
		}
	}
}
