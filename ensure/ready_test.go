package ensure_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubekeep/kubekeep/ensure"
)

func TestReadiness(t *testing.T) {
	const (
		widget  = "apiVersion: example.com/v1, kind: Widget"
		gateway = "apiVersion: gateway.networking.k8s.io/v1, kind: "
		route   = gateway + "HTTPRoute, spec: {parentRefs: [{name: a}]}"
		claim   = "apiVersion: v1, kind: PersistentVolumeClaim"
		failure = "fails"
	)
	for text, want := range map[string]string{
		widget: "",
		widget + ", status: {observedGeneration: '2'}":                                              "",
		widget + ", status: {observedGeneration: '1'}":                                              "latest observed generation is 1",
		widget + ", status: {observedGeneration: 7c9f}":                                             "",
		widget + ", status: {conditions: {}}":                                                       "",
		widget + ", status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}":   "of generation 1, not 2",
		widget + ", status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2}]}":   "",
		widget + ", status: {conditions: [{type: Stalled, status: 'True', observedGeneration: 1}]}": "of generation 1, not 2",
		widget + ", status: {conditions: [{type: Stalled, status: 'True', observedGeneration: 2}]}": failure,
		gateway + "GatewayClass": "Accepted is not yet reported",
		route + ", status: {parents: [{parentRef: {name: b}, conditions: [{type: Accepted, status: 'True'}]}]}":                                                                 "Accepted is not yet reported",
		route + ", status: {parents: [{parentRef: {name: a}, conditions: [{type: Accepted, status: 'True'}]}]}":                                                                 "",
		route + ", status: {parents: [{parentRef: {name: a}, conditions: [{type: Accepted, status: 'True'}, {type: ResolvedRefs, status: 'False', reason: BackendNotFound}]}]}": "BackendNotFound",
		"apiVersion: batch/v1, kind: Job, spec: {suspend: true}":                                                                                                                "",
		"apiVersion: batch/v1, kind: Job, status: {active: 1}":                                                                                                                  "1 active",
		"apiVersion: v1, kind: Pod, status: {phase: Failed}":                                                                                                                    failure,
		"apiVersion: v1, kind: Pod, status: {phase: Unknown}":                                                                                                                   "does not report",
		"apiVersion: apps/v1, kind: Deployment, spec: {paused: true}":                                                                                                           "not ready",
		claim + ", spec: {storageClassName: a}":                                                                                                                                 "not Bound",
		claim + ", spec: {storageClassName: ''}":                                                                                                                                "not Bound",
		claim + ", spec: {storageClassName: a, volumeName: b}":                                                                                                                  "not Bound",
		claim + ", spec: {storageClassName: a}, status: {phase: Lost}":                                                                                                          failure,
		"apiVersion: apiregistration.k8s.io/v1, kind: APIService":                                                                                                               "Available is not yet reported",
	} {
		obj := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte("{metadata: {name: a, generation: 2}, "+text+"}"), &obj.Object))
		pending, err := ensure.Readiness(obj)
		if want == failure {
			require.ErrorIs(t, err, ensure.ErrFailed, text)
			continue
		}
		require.NoError(t, err, text)
		require.Contains(t, pending, want, text)
		require.Equal(t, want == "", pending == "", text)
	}
}

func TestAFailedRolloutIsPendingOnlyJustAfterAWrite(t *testing.T) {
	writtenAt := func(moment time.Time) error {
		text := fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, generation: 2,
			managedFields: [{manager: a, operation: Apply, time: %q, fieldsType: FieldsV1, fieldsV1: {"f:spec": {"f:template": {"f:spec": {}}}}}]},
			spec: {progressDeadlineSeconds: 600},
			status: {observedGeneration: 2, conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded, lastUpdateTime: "2020-01-01T00:00:00Z"}]}}`,
			moment.Format(time.RFC3339))
		obj := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(text), &obj.Object))
		_, err := ensure.Readiness(obj)
		return err
	}
	require.NoError(t, writtenAt(time.Now()))
	require.ErrorIs(t, writtenAt(time.Now().Add(-time.Hour)), ensure.ErrFailed)
}
