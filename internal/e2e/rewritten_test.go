package e2e_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// rewriteImages installs a webhook that changes a workload's image while it is on.
func rewriteImages(t *testing.T, s *subject, resource, probe string, onUpdate bool) (on *atomic.Bool) {
	on = &atomic.Bool{}
	on.Store(true)
	hook := webhookFor(t, s.Backend, "Mutating", resource, serveAdmission(t, func(r admission.Request) admission.Response {
		if !on.Load() || (r.Operation == "UPDATE" && !onUpdate) {
			return admission.Allowed("")
		}
		return admission.Patched("", webhook.JSONPatchOp{Operation: "replace", Path: containerPath + "/image", Value: "mirror/a:1"})
	}))
	contract.Must(t, s.Resource(t, hook), hook, ensure.Created)
	until(t, func() bool {
		result, err := s.try(probe, ensure.DryRun())
		return err == nil && strings.Contains(fmt.Sprint(result.Object), "mirror/")
	})
	return on
}

func TestAnUnchangedBodyMeetsNoImmutableField(t *testing.T) {
	s := newSubject(t)
	body := job("backoffLimit: 2", "a:1")
	rewriteImages(t, s, "jobs", body, false)
	created, err := s.try(body)
	require.NoError(t, err)
	for _, opts := range [][]ensure.Option{nil, {ensure.RecreateIfImmutable()}} {
		result, err := s.try(body, opts...)
		require.NoError(t, err)
		require.Equal(t, ensure.Unchanged, result.Action)
		require.Equal(t, created.Object, result.Object)
	}
	s.edit("{op: replace, path: /spec/backoffLimit, value: 9}")
	result, err := s.try(body, ensure.RecreateIfImmutable())
	require.NoError(t, err)
	require.Equal(t, []string{"spec.backoffLimit"}, result.Changed, "what can drift is still repaired")
	result, err = s.try(job("", "a:2"), ensure.RecreateIfImmutable())
	require.NoError(t, err)
	require.Equal(t, ensure.Recreated, result.Action)
}

func TestAVerdictThatWasNotProvedExpires(t *testing.T) {
	s := newSubject(t)
	rewriting := rewriteImages(t, s, "deployments", deployment("", ""), true)
	desired := s.parse(deployment("", ""))
	now := time.Now()
	memo := apply.NewMemo(1)
	memo.Now = func() time.Time { return now }
	run := func(settings option.Settings) apply.Action {
		body, err := apply.Prepare(object.Ref{GVK: desired.GroupVersionKind(), Name: "a"}, apply.NewOwner(contract.Owner, nil), desired, &settings)
		require.NoError(t, err)
		job := apply.Job{Body: body, Settings: &settings, Client: remote.Adapt(s.client), Memo: memo}
		outcome, err := job.Run(t.Context(), apply.LastRead{})
		require.NoError(t, err)
		return outcome.Action
	}
	require.Equal(t, ensure.Created, run(option.Settings{}))
	rewriting.Store(false)
	require.Equal(t, ensure.Unchanged, run(option.Settings{}))
	require.Equal(t, ensure.Updated, run(option.Settings{DryRun: true}))
	now = now.Add(apply.TrustWritesFor)
	require.Equal(t, ensure.Updated, run(option.Settings{}))
	require.Equal(t, `"a:1"`, s.value(firstContainer+"image"))
}

// denying installs a webhook that denies every change to a resource, in these words.
func denying(t *testing.T, s *subject, resource string, words func(admission.Request) string) {
	hook := webhookFor(t, s.Backend, "Validating", resource, serveAdmission(t, func(r admission.Request) admission.Response { return admission.Denied(words(r)) }))
	tree.Map(tree.List(tree.Map(tree.List(hook.Object["webhooks"])[0])["rules"])[0])["operations"] = []any{"*"}
	contract.Must(t, s.Resource(t, hook), hook, ensure.Created)
}

func TestADenialDoesNotQuoteASecret(t *testing.T) {
	s := newSubject(t)
	secret := func(value string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: " + value + "}}"
	}
	s.Install(t, contract.Objects{s.parse(secret("live-value"))}, contract.Summary(1, 0, 0, 0))
	s.edit(`{op: add, path: /metadata/annotations, value: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"k": "earlier-value"}}'}}`)
	denying(t, s, "secrets", func(r admission.Request) string {
		var old corev1.Secret
		_ = json.Unmarshal(r.OldObject.Raw, &old) // a create has none
		return fmt.Sprintf("quoted %s %s %s", old.Data["k"], r.OldObject.Raw, r.Object.Raw)
	})
	untilRefused(t, s.Backend, s.parse(strings.Replace(secret("x"), "name: a", "name: probe", 1)))
	_, updateErr := s.try(secret("new-value"))
	_, installErr := s.TryInstall(t, contract.Objects{s.parse(secret("new-value"))})
	_, uninstallErr := bundle.Delete(t.Context(), s.Bundles, s.ID())
	for _, err := range []error{updateErr, installErr, uninstallErr, ensure.Delete(t.Context(), s.Secrets(), "a")} {
		require.ErrorContains(t, err, "quoted (secret)")
		for _, value := range []string{"live-value", "earlier-value", "new-value"} {
			require.NotContains(t, err.Error(), value)
			require.NotContains(t, err.Error(), base64.StdEncoding.EncodeToString([]byte(value)))
		}
	}
}

func TestADenialThatReadsLikeAFakesErrorIsReturned(t *testing.T) {
	s := newSubject(t)
	s.ensure("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", ensure.Created)
	const words = "no type found matching: unable to find api field in struct"
	denying(t, s, "configmaps", func(admission.Request) string { return words })
	untilRefused(t, s.Backend, s.parse("{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}}"))
	for _, name := range []string{"a", "new"} {
		_, err := s.try("{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {k: v}}")
		require.ErrorContains(t, err, words)
		_, writes := s.seen.take()
		require.Equal(t, []string{"PATCH /api/v1/namespaces/" + s.Namespace + "/configmaps/" + name}, writes)
	}
}

// The real server stands behind a transport that adds an aggregated server's refusal.
func TestAServerThatRefusesAVersionOnACreate(t *testing.T) {
	b := newBackend(t)
	config := plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodPatch {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if bytes.Contains(body, []byte(`"resourceVersion":"1"`)) {
				const status = `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 400, "reason": "BadRequest",
					"message": "error with field Metadata.ResourceVersion = '1' (field must not be set for a Create request)"}`
				return &http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(status)), Request: r}, nil
			}
		}
		return next.RoundTrip(r)
	})
	c := contract.Watch(kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(b.Namespace))
	contract.Must(t, c, contract.ConfigMap("a", "old", "v"), ensure.Created, ensure.DryRun())
	contract.Must(t, c, contract.ConfigMap("a", "old", "v"), ensure.Created)
	contract.Quiet(t, c, contract.ConfigMap("a", "old", "v"))
	require.Empty(t, contract.Must(t, c, contract.ConfigMap("a"), ensure.Updated).Object.Data)
}

func TestRecreate(t *testing.T) {
	pod := func(containers string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a}, " + containers + "]}}"
	}
	const fixedPort = "type: LoadBalancer, ports: [{port: 80, nodePort: 30080}], loadBalancerClass: example.com/"
	for name, test := range map[string]struct{ rule, first, second string }{
		"a fixed nodePort":      {first: service(fixedPort + "a"), second: service(fixedPort + "b")},
		"a Pod's new container": {first: pod(""), second: pod("{name: b, image: b}")},
		"a bare rule":           {"{rule: self == oldSelf}", thing("spec: {zone: a}"), thing("spec: {zone: b}")},
		"the words of 1.37":     {"{rule: self == oldSelf, message: field cannot be modified once set}", thing("spec: {zone: a}"), thing("spec: {zone: b}")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubject(t)
			if test.rule != "" {
				s.defineSpec("properties: {zone: {type: string, x-kubernetes-validations: [" + test.rule + "]}}")
			}
			first := s.ensure(test.first, ensure.Created).Object
			require.NotEqual(t, first.GetUID(), s.ensure(test.second, ensure.Recreated, ensure.RecreateIfImmutable()).Object.GetUID())
		})
	}
}
