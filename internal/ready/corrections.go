package ready

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

const gatewayGroup = "gateway.networking.k8s.io"

// corrections holds the kinds that kstatus gets wrong.
var corrections = map[schema.GroupKind]func(subject) verdict{
	kinds.Deployment:  deployment,
	kinds.StatefulSet: statefulSet,
	kinds.DaemonSet:   daemonSet,
	kinds.Job:         job,
	kinds.Pod:         pod,
	kinds.VolumeClaim: volumeClaim,
	kinds.APIService:  requiring("Available"),

	{Group: gatewayGroup, Kind: "GatewayClass"}: requiring("Accepted"),
	{Group: gatewayGroup, Kind: "Gateway"}:      requiring("Accepted", "Programmed"),
	{Group: gatewayGroup, Kind: "HTTPRoute"}:    route,
	{Group: gatewayGroup, Kind: "GRPCRoute"}:    route,
	{Group: gatewayGroup, Kind: "TLSRoute"}:     route,
	{Group: gatewayGroup, Kind: "TCPRoute"}:     route,
	{Group: gatewayGroup, Kind: "UDPRoute"}:     route,
}

// GuessKind returns the kind of a Go type that no scheme has, by its name and its
// package, as far as that matters to its readiness.
func GuessKind(obj object.Object) schema.GroupVersionKind {
	goType := reflect.Indirect(reflect.ValueOf(obj)).Type()
	gvk := schema.GroupVersionKind{Group: "unknown", Version: "v1", Kind: goType.Name()}
	for prefix, group := range map[string]string{
		"k8s.io/apiextensions-apiserver/": kinds.CRD.Group, "k8s.io/kube-aggregator/": kinds.APIService.Group, "sigs.k8s.io/gateway-api/": gatewayGroup,
	} {
		if strings.HasPrefix(goType.PkgPath(), prefix) {
			gvk.Group = group
		}
	}
	return gvk
}

func (s subject) correct(gk schema.GroupKind) verdict {
	// A Job is deleted for having finished, so its result comes first.
	if s.live.GetDeletionTimestamp() != nil && gk != kinds.Job {
		return verdict{}
	}
	for _, name := range []string{"Ready", "Stalled"} {
		c := conditionOf(s.status, name)
		decisive := name == "Ready" || c.isTrue()
		if decisive && c.isStale(s.live) {
			return pending("its %s condition is of generation %v, not %d", name, c["observedGeneration"], s.live.GetGeneration())
		}
	}
	if correction := corrections[gk]; correction != nil {
		return correction(s)
	}
	return verdict{}
}

// observed reports whether the controller has seen the present spec.
func (s subject) observed() bool { return s.count("observedGeneration") >= s.live.GetGeneration() }

func deployment(s subject) verdict {
	progressing := conditionOf(s.status, "Progressing")
	switch {
	case !s.observed():
	case s.spec["paused"] == true:
		return done()
	case progressing["reason"] == "ProgressDeadlineExceeded" && s.templateIsNewerThan(progressing):
		return pending("its last rollout passed its deadline, and the next has made no progress yet")
	}
	return verdict{}
}

// rolloutDelay is how long a Deployment's controller gets to show a new rollout's first
// progress. The time of a write does not tell whether it changed the template.
const rolloutDelay = time.Minute

// templateIsNewerThan is needed as the controller, when it goes back to an earlier
// ReplicaSet, reports the new generation but leaves the old condition in place.
func (s subject) templateIsNewerThan(c condition) bool {
	text, _ := c["lastUpdateTime"].(string)
	updated, err := time.Parse(time.RFC3339, text)
	return err == nil && object.Owns(s.live.GetManagedFields(), fieldpath.MakePathOrDie("spec", "template"), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Time != nil && !entry.Time.Time.Before(updated) && !s.hasPassed(rolloutDelay, entry.Time.Time)
	})
}

func (s subject) updatesOnDelete() bool {
	return tree.Map(s.spec["updateStrategy"])["type"] == "OnDelete"
}

// readyPods is the verdict on a workload that replaces no Pod by itself.
func (s subject) readyPods(have, want int64) verdict {
	switch {
	case !s.observed():
		return pending("its controller has not seen generation %d", s.live.GetGeneration())
	case have < want:
		return pending("Ready: %d/%d", have, want)
	}
	return done()
}

func statefulSet(s subject) verdict {
	if !s.updatesOnDelete() {
		return verdict{}
	}
	replicas, set := number(s.spec["replicas"])
	if !set {
		replicas = 1
	}
	return s.readyPods(s.count("readyReplicas"), replicas)
}

func daemonSet(s subject) verdict {
	if !s.updatesOnDelete() {
		return verdict{}
	}
	return s.readyPods(s.count("numberAvailable"), s.count("desiredNumberScheduled"))
}

func job(s subject) verdict {
	switch failure := conditionOf(s.status, "Failed"); {
	case conditionOf(s.status, "Complete").isTrue():
		return done()
	case failure.isTrue():
		return failed("Job Failed: %s", failure.explanation())
	case s.live.GetDeletionTimestamp() != nil:
		return failed("it was deleted before it finished")
	case s.spec["suspend"] == true:
		return done()
	}
	return pending("Job in progress: %d active, %d succeeded, %d failed", s.count("active"), s.count("succeeded"), s.count("failed"))
}

func pod(s subject) verdict {
	scheduled := conditionOf(s.status, "PodScheduled")
	switch phase := s.status["phase"]; {
	case phase == string(corev1.PodFailed):
		return failed("Pod has completed, but not successfully")
	case phase == string(corev1.PodUnknown):
		return pending("the Pod's node does not report")
	case scheduled != nil && !scheduled.isTrue(): // a node may yet be added
		return pending("Pod is not scheduled: %s", scheduled.explanation())
	}
	return verdict{}
}

// provisioningDelay is how long a claim's controller gets to ask for a volume.
const provisioningDelay = 3 * time.Second

// volumeClaim cannot see the claim's class. One that binds at once has the controller
// name a provisioner on the claim; one that waits for its first consumer does not.
func volumeClaim(s subject) verdict {
	if s.status["phase"] == string(corev1.ClaimLost) {
		return failed("the claim has lost its volume")
	}
	annotations := s.live.GetAnnotations()
	provisioning := annotations["volume.kubernetes.io/storage-provisioner"] != "" ||
		annotations["volume.beta.kubernetes.io/storage-provisioner"] != "" || annotations["volume.kubernetes.io/selected-node"] != ""
	created := s.live.GetCreationTimestamp()
	if s.classOfClaim() != "" && !provisioning && !created.IsZero() && s.hasPassed(provisioningDelay, created.Time) {
		return done()
	}
	return verdict{}
}

// classOfClaim returns the class that is to find the claim a volume, or "" if it names one itself.
func (s subject) classOfClaim() string {
	if !tree.IsEmpty(s.spec["volumeName"]) {
		return ""
	}
	name, _ := s.spec["storageClassName"].(string)
	return name
}

// AwaitedClass returns the StorageClass from which a PersistentVolumeClaim still awaits a
// volume, or "". [Check] has to guess how that class binds.
func AwaitedClass(claim object.Object) string {
	s, err := subjectOf(claim, kinds.VolumeClaim.WithVersion("v1"))
	if err != nil || s.status["phase"] == string(corev1.ClaimBound) || claim.GetDeletionTimestamp() != nil {
		return ""
	}
	return s.classOfClaim()
}

// requiring is the correction for a kind that is ready when these conditions are true.
func requiring(names ...string) func(subject) verdict {
	return func(s subject) verdict {
		for _, name := range names {
			if problem := s.unmet(s.status, name); problem != "" {
				return pending("%s", problem)
			}
		}
		return done()
	}
}

// unmet says why the named condition does not hold for the present generation, or gives "".
func (s subject) unmet(holder map[string]any, name string) string {
	switch c := conditionOf(holder, name); {
	case c == nil || c.isStale(s.live):
		return name + " is not yet reported"
	case !c.isTrue():
		return "not " + name + ": " + c.explanation()
	}
	return ""
}

// route requires that each of its parents has accepted it.
func route(s subject) verdict {
	for _, ref := range tree.List(s.spec["parentRefs"]) {
		reported := false
		for _, entry := range tree.List(s.status["parents"]) {
			parent := tree.Map(entry)
			if s.parentKey(parent["parentRef"]) != s.parentKey(ref) {
				continue
			}
			reported = true
			for _, name := range []string{"Accepted", "ResolvedRefs", "Programmed"} {
				required := name == "Accepted" || conditionOf(parent, name) != nil
				if problem := s.unmet(parent, name); required && problem != "" {
					return pending("parent %v: %s", tree.Map(ref)["name"], problem)
				}
			}
		}
		if !reported {
			return pending("parent %v: Accepted is not yet reported", tree.Map(ref)["name"])
		}
	}
	return done()
}

func (s subject) parentKey(value any) string {
	ref := tree.Map(value)
	namespace, _ := ref["namespace"].(string)
	kind, _ := ref["kind"].(string)
	return fmt.Sprintln(cmp.Or(kind, "Gateway"), cmp.Or(namespace, s.live.GetNamespace()), ref["name"], ref["sectionName"], ref["port"])
}
