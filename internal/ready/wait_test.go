package ready_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/ready"
)

const (
	claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a, creationTimestamp: %q}, spec: {storageClassName: a}}`

	failedRollout = `{apiVersion: apps/v1, kind: Deployment, spec: {progressDeadlineSeconds: 600}, metadata: {name: a, generation: 2,
		managedFields: [{manager: a, operation: Apply, time: %q, fieldsType: FieldsV1, fieldsV1: {"f:spec": {"f:template": {"f:spec": {}}}}}]},
		status: {observedGeneration: 2, conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded, lastUpdateTime: "1999-01-01T00:00:00Z"}]}}`
)

// startWait waits for an object that the server stamped with a time this far from ours.
func startWait(t *testing.T, format string, offset time.Duration) (*unstructured.Unstructured, await.Pending, error) {
	u := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, format, time.Now().Add(offset).Format(time.RFC3339)), &u.Object))
	var latest object.Object = u
	pending, err := ready.Await(object.Ref{GVK: u.GroupVersionKind()}, ready.Check, &latest)
	return u, pending, err
}

func TestAControllerGetsItsTimeWhateverTheServersClockSays(t *testing.T) {
	for _, test := range []struct {
		format string
		delay  time.Duration
		end    error
	}{{claim, 3 * time.Second, nil}, {failedRollout, time.Minute, ready.ErrFailed}} {
		for _, skew := range []time.Duration{-30 * time.Minute, 0, 30 * time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				live, pending, err := startWait(t, test.format, skew)
				require.NoError(t, err, skew)
				require.NotEmpty(t, pending.State, skew)

				time.Sleep(test.delay + time.Second)
				state, err := pending.Check(live)
				require.ErrorIs(t, err, test.end, skew)
				require.Empty(t, state, skew)
			})
		}
	}
}

func TestAWriteOfLongAgoIsJudgedAtOnce(t *testing.T) {
	_, _, err := startWait(t, failedRollout, -2*time.Hour)
	require.ErrorIs(t, err, ready.ErrFailed)
}

func TestAWriteDuringTheWaitGetsItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live, pending, err := startWait(t, failedRollout, 0)
		require.NoError(t, err)
		time.Sleep(2 * time.Minute)
		live = live.DeepCopy()
		live.SetGeneration(3)
		require.NoError(t, unstructured.SetNestedField(live.Object, int64(3), "status", "observedGeneration"))
		state, err := pending.Check(live)
		require.NoError(t, err)
		require.NotEmpty(t, state)
	})
}
