package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/e2e/controlplane"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// withWorkloads gives the test a control plane of its own, with the workload controllers.
func withWorkloads(t *testing.T) {
	needControllers(t)
	own, err := controlplane.Start()
	require.NoError(t, err)
	shared := plane
	sharedAdmin := admin
	t.Cleanup(func() {
		plane = shared
		admin = sharedAdmin
		require.NoError(t, own.Stop())
	})
	_, err = own.StartControllers("deployment", "replicaset", "statefulset", "daemonset", "job", "ttl-after-finished", "resourcequota", "persistentvolume-binder")
	require.NoError(t, err)
	plane = own
	admin, err = client.New(own.Config, client.Options{})
	require.NoError(t, err)
}

// runPods stands in for a kubelet until the test ends. The image of a Pod says what
// becomes of it: "good" is ready, "done" succeeds, "fails" fails, and any other hangs.
func (s *subject) runPods() {
	ctx, cancel := context.WithCancel(context.Background())
	var kubelet sync.WaitGroup
	s.t.Cleanup(func() {
		cancel()
		kubelet.Wait()
	})
	pods := s.Client.CoreV1().Pods(s.Namespace)
	phases := map[string]corev1.PodPhase{"good": corev1.PodRunning, "done": corev1.PodSucceeded, "fails": corev1.PodFailed}
	kubelet.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			list, err := pods.List(ctx, metav1.ListOptions{})
			for i := 0; err == nil && i < len(list.Items); i++ {
				pod := &list.Items[i]
				if phase := phases[pod.Spec.Containers[0].Image]; phase != "" && pod.Status.Phase != phase {
					pod.Status.Phase = phase
					pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
					_, _ = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}) // the next round tries again
				}
			}
		}, 50*time.Millisecond)
	})
}

func (s *subject) await(text string, opts ...ensure.Option) error {
	_, err := s.try(text, append(opts, ensure.WaitReady())...)
	return err
}

// pending requires that the object is pending once its controller has seen it.
func (s *subject) pending(want string) {
	s.t.Helper()
	eventually(s.t, func() error {
		pending, err := ensure.Readiness(s.live())
		require.NoError(s.t, err)
		require.NotEmpty(s.t, pending)
		if !strings.Contains(pending, want) {
			return errors.New(pending)
		}
		return nil
	})
}

func (s *subject) podUIDs() (uids []types.UID) {
	list, err := s.Client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, pod := range list.Items {
		uids = append(uids, pod.UID)
	}
	return uids
}

func waitingCases() map[string]func(*testing.T, *subject) {
	backToGood := func(strategy string) func(*testing.T, *subject) {
		return func(t *testing.T, s *subject) {
			release := func(image string) contract.Objects {
				return contract.Objects{s.parse(workload("Deployment", "progressDeadlineSeconds: 4, strategy: {type: "+strategy+"}", "", "image: "+image))}
			}
			s.Install(t, release("good"), contract.Summary(1, 0, 0, 0), bundle.WaitReady())
			for range 2 {
				_, err := s.TryInstall(t, release("broken"), bundle.WaitReady())
				require.ErrorIs(t, err, ensure.ErrFailed)
			}
			s.Install(t, release("good"), contract.Summary(0, 1, 0, 0), bundle.WaitReady(), bundle.RollbackOnError())
		}
	}
	return map[string]func(*testing.T, *subject){
		"back to a good image by a rolling update": backToGood("RollingUpdate"),
		"back to a good image by recreating":       backToGood("Recreate"),
		"a paused Deployment rests": func(t *testing.T, s *subject) {
			require.NoError(t, s.await(workload("Deployment", "paused: true", "", "")))
		},
		"an OnDelete StatefulSet needs ready Pods, but not new ones": func(t *testing.T, s *subject) {
			set := func(image string) string {
				return workload("StatefulSet", "updateStrategy: {type: OnDelete}", "", "image: "+image)
			}
			s.ensure(set("hangs"), ensure.Created)
			s.pending("Ready: 0/1")
			require.NoError(t, ensure.Delete(t.Context(), s.client, "a", ensure.Propagation(metav1.DeletePropagationForeground), ensure.WaitGone()))
			require.NoError(t, s.await(set("good")))
			require.NoError(t, s.await(set("hangs")))
		},
		"an OnDelete DaemonSet rests": func(t *testing.T, s *subject) {
			s.ensure("{apiVersion: v1, kind: Node, metadata: {name: NS}}", ensure.Created)
			set := func(image string) string {
				return workload("DaemonSet", "updateStrategy: {type: OnDelete}", "tolerations: [{operator: Exists}]", "image: "+image)
			}
			require.NoError(t, s.await(set("good")))
			require.Len(t, s.podUIDs(), 1)
			require.NoError(t, s.await(set("hangs")))
		},
		"a Job completes, fails or is suspended": func(t *testing.T, s *subject) {
			require.NoError(t, s.await(job("", "done")))
			require.ErrorIs(t, s.await(job("backoffLimit: 0", "fails"), ensure.RecreateIfImmutable()), ensure.ErrFailed)
			require.NoError(t, s.await(job("suspend: true", "hangs"), ensure.RecreateIfImmutable()))
		},
		"a Job that expires before the wait has not failed": func(t *testing.T, s *subject) {
			expiring := s.parse(job("ttlSecondsAfterFinished: 0", "done"))
			s.Install(t, contract.Objects{expiring}, contract.Summary(1, 0, 0, 0), bundle.WaitReady(), contract.After("a", func() {
				until(t, func() bool {
					_, err := ensure.Get(t.Context(), s.client, "a")
					return apierrors.IsNotFound(err)
				})
			}))
			require.ErrorIs(t, s.await(job("ttlSecondsAfterFinished: 2, backoffLimit: 0", "fails")), ensure.ErrFailed)
		},
		"an unschedulable Pod is pending": func(t *testing.T, s *subject) {
			s.ensure("{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: hangs}]}}", ensure.Created)
			s.edit("{op: add, path: /status/conditions, value: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}", "status")
			old := s.live()
			old.SetCreationTimestamp(metav1.NewTime(time.Now().Add(-time.Hour)))
			pending, err := ensure.Readiness(old)
			require.NoError(t, err)
			require.Contains(t, pending, "Unschedulable")
		},
		"only a claim that waits for its first consumer rests": func(t *testing.T, s *subject) {
			claimIn := func(name, mode string) string {
				s.ensure("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NS-"+name+"}, provisioner: example.com/none, volumeBindingMode: "+mode+"}", ensure.Created)
				return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: " + name + "}, spec: {storageClassName: NS-" + name +
					", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"
			}
			immediate := claimIn("immediate", "Immediate")
			lazy := claimIn("lazy", "WaitForFirstConsumer")
			s.ensure(immediate, ensure.Created)
			require.NoError(t, s.await(lazy))
			s.parse(immediate)
			s.pending("not Bound")
		},
		"a bundle's wait tells such a claim from one that will get no volume": claimsOfEachClass,
		"an upgrade waits for the Job that the TTL controller is removing":    upgradeDuringExpiry,
		"a Job at its quota is recreated, but not past it": func(t *testing.T, s *subject) {
			quota := func(jobs string) {
				_, err := s.try("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {count/jobs.batch: '" + jobs + "'}}}")
				require.NoError(t, err)
				until(t, func() bool {
					return s.value(`status.hard["count/jobs.batch"]`) == `"`+jobs+`"` && s.value("status.used") != ""
				})
			}
			quota("1")
			s.ensure(job("", "a:1"), ensure.Created)
			uid := s.ensure(job("", "a:2"), ensure.Recreated, ensure.RecreateIfImmutable()).Object.GetUID()
			quota("0")
			until(t, func() bool {
				_, err := s.try(job("", "a:3"), ensure.RecreateIfImmutable(), ensure.DryRun())
				return err != nil
			})
			_, err := s.try(job("", "a:3"), ensure.RecreateIfImmutable())
			require.ErrorContains(t, err, "nothing deleted")
			require.Equal(t, uid, s.live().GetUID())
		},
		"a recreated StatefulSet keeps its Pods": func(t *testing.T, s *subject) {
			set := func(size string) string {
				return workload("StatefulSet", "volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: "+size+"}}}}]", "", "image: good")
			}
			require.NoError(t, s.await(set("1Gi")))
			pods := s.podUIDs()
			s.ensure(set("2Gi"), ensure.Recreated, ensure.RecreateIfImmutable(), ensure.WaitReady())
			require.Equal(t, pods, s.podUIDs())
		},
	}
}

func TestWithTheWorkloadControllers(t *testing.T) {
	withWorkloads(t)
	var tests sync.WaitGroup // most of their time is the controllers' own
	for name, test := range waitingCases() {
		tests.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := newSubject(t)
				s.runPods()
				test(t, s)
			})
		})
	}
	tests.Wait()
}

func TestACustomResourcesStatusIsReadByItsGeneration(t *testing.T) {
	installGadgets(t)
	s := newSubject(t)
	body := func(size string) string {
		return "{apiVersion: e2e.example.com/v1, kind: Gadget, metadata: {name: a}, spec: {size: " + size + "}}"
	}
	s.ensure(body("1"), ensure.Created)
	s.edit("{op: add, path: /status, value: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}}", "status")
	require.NoError(t, s.await(body("1")))
	s.ensure(body("2"), ensure.Updated)
	s.pending("of generation 1, not 2")
	s.edit("{op: add, path: /status, value: {observedGeneration: '1'}}", "status")
	s.pending("latest observed generation is 1")
	s.edit("{op: add, path: /status, value: {observedGeneration: '2'}}", "status")
	require.NoError(t, s.await(body("2")))
}

func TestAGatewayAndARouteArePendingUntilAccepted(t *testing.T) {
	s := newSubject(t)
	const loose = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
	for kind, plural := range map[string]string{"Gateway": "gateways", "HTTPRoute": "httproutes"} {
		require.NoError(t, s.await(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
			metadata: {name: %s.gateway.networking.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
			spec: {group: gateway.networking.k8s.io, scope: Namespaced, names: {kind: %s, plural: %[1]s}, versions: [%[3]s]}}`,
			plural, kind, thingVersion("v1", true, "spec: "+loose+", status: "+loose))))
	}
	const gateway = "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: a}, spec: {}}"
	s.ensure(gateway, ensure.Created)
	s.pending("Accepted is not yet reported")
	s.edit("{op: add, path: /status, value: {conditions: [{type: Accepted, status: 'True'}, {type: Programmed, status: 'False', reason: AddressNotAssigned}]}}")
	s.pending("not Programmed: AddressNotAssigned")
	s.edit("{op: replace, path: /status/conditions/1/status, value: 'True'}")
	require.NoError(t, s.await(gateway))

	const route = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: a}, spec: {parentRefs: [{name: a}]}}"
	s.ensure(route, ensure.Created)
	s.edit("{op: add, path: /status, value: {parents: [{parentRef: {name: a}, conditions: [{type: Accepted, status: 'False', reason: NotAllowedByListeners}]}]}}")
	s.pending("parent a: not Accepted: NotAllowedByListeners")
	s.edit("{op: replace, path: /status/parents/0/conditions/0/status, value: 'True'}")
	require.NoError(t, s.await(route))
}
