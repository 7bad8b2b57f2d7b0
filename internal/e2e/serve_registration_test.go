package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func (s *hookSite) editMutating(operation string) {
	s.t.Helper()
	require.NoError(s.t, admin.Patch(s.t.Context(), s.mutating(), client.RawPatch(types.JSONPatchType, []byte("["+operation+"]"))))
}

// registered reports which of the site's two configurations exist.
func (s *hookSite) registered() (mutating, validating bool) {
	exists := func(obj client.Object) bool {
		err := admin.Get(s.t.Context(), client.ObjectKey{Name: s.Namespace}, obj)
		require.NoError(s.t, client.IgnoreNotFound(err))
		return !apierrors.IsNotFound(err)
	}
	return exists(&registrationv1.MutatingWebhookConfiguration{}), exists(&registrationv1.ValidatingWebhookConfiguration{})
}

func barePod(namespace string) *corev1.Pod {
	return &corev1.Pod{Namespace: namespace, Name: "a", Spec: contract.Job("", "a").Spec.Template.Spec}
}

// asUser returns an administrator's client that goes by another name.
func asUser(t *testing.T, name string) client.Client {
	config := rest.CopyConfig(plane.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: []string{"system:masters"}}
	user, err := client.New(config, client.Options{})
	require.NoError(t, err)
	return user
}

func isFailedCall(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed calling webhook")
}

func TestANarrowedWebhookIsRepaired(t *testing.T) {
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		s := newHookSite(t)
		webhooks := s.webhooks(0)
		webhooks[0].Probe = true
		s.startPod(runner, s.serverConfig(webhooks...))
		want := s.mutating().Webhooks
		for _, edit := range []string{
			`{"op": "add", "path": "/webhooks/0/matchConditions/-", "value": {"name": "never", "expression": "false"}}`,
			`{"op": "add", "path": "/webhooks/0/matchConditions/0/expression", "value": "false"}`,
			`{"op": "add", "path": "/webhooks/0/objectSelector", "value": {"matchLabels": {"a": "b"}}}`,
			`{"op": "add", "path": "/webhooks/0/objectSelector", "value": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}`,
			`{"op": "add", "path": "/webhooks/0/matchPolicy", "value": "Exact"}`,
			`{"op": "add", "path": "/webhooks/1/matchConditions", "value": [{"name": "never", "expression": "false"}]}`,
		} {
			s.editMutating(edit)
			eventually(t, func() error {
				if got := s.mutating().Webhooks; !equality.Semantic.DeepEqual(want, got) {
					return fmt.Errorf("not repaired: %s", edit)
				}
				return nil
			})
		}
		eventually(t, s.checkReviews)
	})
}

func TestServeRemovesTheWebhookOfARolledBackRelease(t *testing.T) {
	s := newHookSite(t)
	s.startPod(byServe, s.serverConfig(s.webhooks(0)[0]))
	newer := s.startPod(byServe, s.serverConfig(s.webhooks(0)...))
	_, validating := s.registered()
	require.True(t, validating)
	eventually(t, s.checkReviews)
	s.stopPod(newer)
	until(t, func() bool {
		mutating, validating := s.registered()
		return mutating && !validating
	})
	eventually(t, s.checkMutation)
}

func TestWebhooksGoWithTheirNamespace(t *testing.T) {
	needControllers(t)
	var sites []*hookSite
	for _, runner := range []hookRunner{byServe, byStart} {
		s := newHookSite(t, grant("", "namespaces", "get"))
		webhooks := s.webhooks(0)
		webhooks[1].Rules = contract.Rules("*", "*/*") // which would refuse the namespace's deletions
		webhooks[1].Rules[0].Operations = []registrationv1.OperationType{registrationv1.OperationAll}
		webhooks[1].MatchConditions = []registrationv1.MatchCondition{
			{Name: "spare-other-tests", Expression: fmt.Sprintf("has(request.namespace) && request.namespace == %q", s.Namespace)},
			{Name: "let-this-test-delete", Expression: `request.operation != "DELETE" || request.resource.resource != "namespaces"`},
		}
		s.stopPod(s.startPod(runner, s.serverConfig(webhooks...)))
		until(t, func() bool {
			return isFailedCall(admin.Create(t.Context(), barePod(s.Namespace), client.DryRunAll))
		})
		// Here the controllers share one user. In most clusters each has an account.
		controller := asUser(t, "system:serviceaccount:kube-system:namespace-controller")
		require.NoError(t, controller.Create(t.Context(), barePod(s.Namespace), client.DryRunAll))
		require.NoError(t, s.Client.CoreV1().Namespaces().Delete(t.Context(), s.Namespace, metav1.DeleteOptions{}))
		sites = append(sites, s)
	}
	for _, s := range sites {
		eventually(t, func() error {
			if mutating, validating := s.registered(); !mutating && !validating {
				return nil
			}
			namespace, err := s.Client.CoreV1().Namespaces().Get(t.Context(), s.Namespace, metav1.GetOptions{})
			return errors.Join(fmt.Errorf("still registered; the Namespace has %v", namespace.Status.Conditions), err)
		})
	}
}

func TestTheLastReplicaInADyingNamespaceUnregisters(t *testing.T) {
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		s := newHookSite(t)
		config := s.serverConfig(s.webhooks(0)[0])
		config.Client = s.Client // the account would race with its own deletion
		pod := s.startPod(runner, config)
		require.NoError(t, s.Client.CoreV1().Namespaces().Delete(t.Context(), s.Namespace, metav1.DeleteOptions{}))
		until(t, func() bool {
			_, err := s.tryCreate("wanted")
			return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
		})
		s.stopPod(pod)
		mutating, _ := s.registered()
		require.False(t, mutating)
	})
}

func TestTheClusterWorksWhileNoReplicaIsUp(t *testing.T) {
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		s := newHookSite(t)
		// The rules are cluster-wide, so they are only for one user, whom no other test has.
		user := asUser(t, s.Namespace)
		refuses := func(obj client.Object) bool {
			err := user.Create(t.Context(), obj.DeepCopyObject().(client.Object), client.DryRunAll)
			if !isFailedCall(err) {
				require.NoError(t, err)
			}
			return err != nil
		}
		webhook := s.webhooks(0)[1]
		webhook.NamespaceSelector = nil
		webhook.MatchConditions = []registrationv1.MatchCondition{{Name: "one-user", Expression: fmt.Sprintf("request.userInfo.username == %q", s.Namespace)}}
		register := func(resource string, proof client.Object) {
			webhook.Rules = contract.Rules("*", resource)
			s.stopPod(s.startPod(runner, s.serverConfig(webhook)))
			until(t, func() bool { return refuses(proof) })
		}
		access := authorizationv1.SubjectAccessReviewSpec{User: "a", ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get"}}
		needed := []client.Object{
			barePod(metav1.NamespaceSystem),
			&corev1.Node{Name: s.Namespace},
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: "a"}},
			&authorizationv1.SubjectAccessReview{Spec: access},
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: access.ResourceAttributes}},
		}
		register("pods", barePod(s.Namespace))
		require.False(t, slices.ContainsFunc(needed, refuses))
		register("*", contract.In(s.Namespace, contract.ConfigMap("a")))
		require.False(t, slices.ContainsFunc(needed, refuses))

		webhook.ReviewSystemObjects = true
		register("*", needed[0])
		if serverIsAtLeast(t, "1.37") { // it no longer sends token and access reviews to any webhook
			needed = needed[:2]
		}
		for _, obj := range needed {
			require.True(t, refuses(obj), "%T", obj)
		}
	})
}

func TestPodsAreReviewedWithAURLOrWithoutTheService(t *testing.T) {
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		for _, where := range []func(*admission.ServerConfig){
			func(c *admission.ServerConfig) { c.Service = "hook" },
			func(c *admission.ServerConfig) {
				c.Service = ""
				c.URL = deadURL
			},
		} {
			s := newHookSite(t)
			require.NoError(t, ensure.Delete(t.Context(), s.Client.CoreV1().Services(s.Namespace), "hook"))
			webhook := s.webhooks(0)[1]
			webhook.Rules = contract.Rules("", "pods")
			config := s.serverConfig(webhook)
			where(&config)
			s.startPod(runner, config)
			until(t, func() bool {
				return isFailedCall(admin.Create(t.Context(), barePod(s.Namespace), client.DryRunAll))
			})
		}
	})
}

func TestASecondInstallWithTheSameNameIsRefused(t *testing.T) {
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		first := newHookSite(t)
		first.startPod(runner, first.serverConfig(first.webhooks(0)...))
		before := first.mutating()
		second := newHookSite(t)
		_, err := runner(second, second.serverConfig(first.webhooks(1)...))
		require.ErrorIs(t, err, ensure.ErrNotOwned)
		require.ErrorContains(t, err, first.Namespace)
		require.Equal(t, before, first.mutating())
	})
}

func TestUnregisterLeavesOnlyTheEntriesOfOthers(t *testing.T) {
	s := newHookSite(t, grant("", "namespaces", "get"))
	pod := s.startPod(byServe, s.serverConfig(s.webhooks(0)...))
	require.Len(t, s.mutating().OwnerReferences, 1)
	s.editMutating(`{"op": "add", "path": "/webhooks/-", "value": {"name": "theirs.example.com",
		"sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "` + deadURL + `"}}}`)
	until(t, func() bool { return len(s.mutating().OwnerReferences) == 0 }) // or theirs would go with our namespace
	s.stopPod(pod)

	for range 2 {
		require.NoError(t, admission.Unregister(t.Context(), kubernetes.NewForConfigOrDie(s.account), s.Namespace))
	}
	_, validating := s.registered()
	require.False(t, validating)
	left := s.mutating()
	require.Len(t, left.Webhooks, 1)
	require.Equal(t, "theirs.example.com", left.Webhooks[0].Name)
	require.NoError(t, admin.Delete(t.Context(), left))

	powerless := kubernetes.NewForConfigOrDie(account(t, s.Backend, "powerless", nil, nil))
	require.True(t, apierrors.IsForbidden(admission.Unregister(t.Context(), powerless, s.Namespace)))
}

func TestTheObserverIsToldOfEachCall(t *testing.T) {
	s := newHookSite(t)
	errBroken := errors.New("broken")
	webhook := s.webhooks(0)[1]
	webhook.Probe = true
	webhook.Handler = admission.Handle(func(_ context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		if r.Name == "broken" {
			return nil, errBroken
		}
		return &admissionv1.AdmissionResponse{Allowed: r.Name == "wanted"}, nil
	})
	calls := make(chan admission.Call, 3)
	config := s.serverConfig(webhook)
	config.Observe = func(call admission.Call) { calls <- call }
	server := s.startPod(byServe, config).Worker.(*admission.Server)
	require.NoError(t, server.Probe(t.Context()))
	require.NoError(t, server.Health())

	for name, want := range map[string]admission.Call{"wanted": {Allowed: true}, "unwanted": {}, "broken": {Err: errBroken}} {
		_, err := s.tryCreate(name)
		require.Equal(t, want.Allowed, err == nil)
		call := <-calls
		require.Positive(t, call.Duration)
		want.Duration = call.Duration
		want.Webhook = s.Namespace
		want.Operation = admissionv1.Create
		want.Resource = metav1.GroupVersionResource{Version: "v1", Resource: "configmaps"}
		require.Equal(t, want, call)
	}
}
