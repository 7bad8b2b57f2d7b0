package simulate

import (
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// ReadyStatus returns the status that obj has once its controllers are done.
func ReadyStatus(obj *unstructured.Unstructured) map[string]any {
	replicas, set, _ := unstructured.NestedInt64(obj.Object, "spec", "replicas")
	if !set {
		replicas = 1
	}
	now := time.Now().UTC().Format(time.RFC3339)
	condition := func(kind, reason string) any {
		return map[string]any{"type": kind, "status": "True", "reason": reason, "lastTransitionTime": now}
	}
	status := map[string]any{}
	count := func(n int64, fields ...string) {
		status["observedGeneration"] = obj.GetGeneration()
		for _, field := range fields {
			status[field] = n
		}
	}
	switch gk := obj.GroupVersionKind().GroupKind(); gk.String() {
	case "Deployment.apps":
		count(replicas, "replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
		status["conditions"] = []any{condition("Available", "MinimumReplicasAvailable"), condition("Progressing", "NewReplicaSetAvailable")}
	case "StatefulSet.apps":
		count(replicas, "replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "currentReplicas")
	case "ReplicaSet.apps":
		count(replicas, "replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas")
	case "DaemonSet.apps":
		count(1, "desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady")
	case "Job.batch":
		status["startTime"] = now
		status["completionTime"] = now
		status["succeeded"] = int64(1)
		status["conditions"] = []any{condition("SuccessCriteriaMet", "CompletionsReached"), condition("Complete", "CompletionsReached")}
	case "Pod":
		status["phase"] = "Running"
		status["conditions"] = []any{condition("Ready", "")}
	case "PersistentVolumeClaim":
		status["phase"] = "Bound"
	case kinds.CRD.String():
		status["conditions"] = []any{condition("NamesAccepted", "NoConflicts"), condition("Established", "InitialNamesAccepted")}
	case kinds.APIService.String():
		status["conditions"] = []any{condition("Available", "Passed")}
	default:
		if kinds.BuiltIn(obj.GroupVersionKind()) {
			return nil
		}
		count(0)
		status["conditions"] = []any{condition("Ready", "Ready")}
	}
	return status
}
