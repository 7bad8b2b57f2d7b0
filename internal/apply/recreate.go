package apply

import (
	"context"
	"fmt"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/await"
)

// immutableText matches the server's ways of saying that a field cannot change;
// there is no cause type for it. An "Invalid value" message quotes the value
// first, so only its end counts.
var immutableText = regexp.MustCompile(`(?i)(immutable[^"]*|cannot change roleRef|may not change once set|may not be changed[^"]*)$` +
	`|^Forbidden: (updates to |pod updates may not change|[^"]*immutable)`)

func isImmutable(cause metav1.StatusCause) bool { return immutableText.MatchString(cause.Message) }

// recreate replaces live, whose update was refused for an immutable field.
func (j *Job) recreate(ctx context.Context, live Object, content map[string]any, refusal error) (Outcome, error) {
	if j.Gate == nil && HoldsData(j.GVK, live) && !j.AllowDataLoss {
		return Outcome{}, fmt.Errorf("recreate: %w: %w", ErrDataLoss, refusal)
	}
	// The server validates and admits a create before it finds the name taken.
	_, err := j.post(ctx, content, []string{metav1.DryRunAll})
	if err == nil {
		return Outcome{}, raced{refusal}
	}
	if !apierrors.IsAlreadyExists(err) {
		return Outcome{}, fmt.Errorf("recreate: nothing deleted, as the replacement would be refused: %w", err)
	}
	if j.Gate != nil {
		if err := j.Gate(ctx, live); err != nil {
			return Outcome{}, fmt.Errorf("recreate: %w: %w", err, refusal)
		}
	}
	var replacement Object
	if j.DryRun {
		replacement, err = j.previewReplacement(live, content)
	} else {
		replacement, err = j.replace(ctx, live, content)
	}
	if err != nil {
		return Outcome{}, fmt.Errorf("recreate: %w", err)
	}
	outcome, err := j.outcome(live, replacement)
	outcome.Action, outcome.Before = Recreated, live
	return outcome, err
}

func (j *Job) previewReplacement(live Object, content map[string]any) (Object, error) {
	next, err := j.simulate(live, content, nil)
	if err != nil {
		return nil, err
	}
	return Like(live, next)
}

func (j *Job) replace(ctx context.Context, live Object, content map[string]any) (Object, error) {
	// With the version pinned, no value that is kept can be newer than its copy.
	deleteErr := DeleteVersion(ctx, j.Client, live)
	if apierrors.IsConflict(deleteErr) {
		return nil, raced{deleteErr}
	}
	waitFailed := false
	if deleteErr == nil {
		deleteErr = WaitGone(ctx, j.Client, j.Name, live.GetUID())
		waitFailed = deleteErr != nil
	}
	// The object may be gone whatever the error says, and content may hold the
	// only copy of a kept value. So go on, even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), j.Deadline())
	defer cancel()
	if waitFailed && len(j.initial) > 0 {
		_ = WaitGone(ctx, j.Client, j.Name, live.GetUID()) // the create shows whether it went
	}
	for {
		outcome, err := j.create(ctx, content)
		switch {
		case err == nil:
			return outcome.Object, nil
		case await.Transient(err) && await.Sleep(ctx, 250*time.Millisecond) == nil:
		case deleteErr != nil && !apierrors.IsNotFound(deleteErr):
			return nil, fmt.Errorf("delete: %w", deleteErr)
		case apierrors.IsConflict(err):
			return nil, raced{err}
		default:
			return nil, err
		}
	}
}
