// Package batch runs many steps at once and combines their errors.
package batch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DefaultWidth is how many requests one call has under way at most.
const DefaultWidth = 16

// Each calls step for 0 to n-1, starting them in order, width at a time.
func Each(n, width int, step func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			step(i)
		}
	}
	var helpers sync.WaitGroup
	for range min(n, width) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
}

// Join is errors.Join, but apierrors.IsNotFound and its like hold for the
// result only if they hold for every part. A caller who ignores NotFound must
// not ignore a Forbidden with it.
func Join(errs ...error) error {
	errs = slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
	switch len(errs) {
	case 0:
		return nil
	case 1:
		return errs[0]
	}
	return &joined{errs}
}

type joined struct{ parts []error }

func (j *joined) Unwrap() []error { return j.parts }

func (j *joined) Error() string {
	const shown = 20
	var lines []string
	for _, err := range j.parts[:min(len(j.parts), shown)] {
		lines = append(lines, err.Error())
	}
	if len(j.parts) > shown {
		lines = append(lines, fmt.Sprintf("and %d more errors", len(j.parts)-shown))
	}
	return strings.Join(lines, "\n")
}

// Status is what apierrors finds first, before it reaches any part.
func (j *joined) Status() metav1.Status {
	shared := sharedStatus(j.parts)
	shared.Status = metav1.StatusFailure
	shared.Message = j.Error()
	return shared
}

// sharedStatus has a reason and a code only if all of errs have the same.
func sharedStatus(errs []error) (shared metav1.Status) {
	for i, err := range errs {
		var part apierrors.APIStatus
		if !errors.As(err, &part) {
			return metav1.Status{}
		}
		status := part.Status()
		differs := status.Reason != shared.Reason || status.Code != shared.Code
		if i > 0 && differs {
			return metav1.Status{}
		}
		shared = metav1.Status{Reason: status.Reason, Code: status.Code}
	}
	return shared
}
