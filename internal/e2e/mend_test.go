package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

func withImage(name, image string) *appsv1.Deployment {
	d := contract.Deployment(name)
	d.Spec.Template.Spec.Containers[0].Image = image
	return d
}

func imageOf(t *testing.T, b contract.Backend, name string) string {
	return contract.Read(t, b.Deployments(), name).Spec.Template.Spec.Containers[0].Image
}

func TestOneCallAddsAFieldToACRDAndUsesIt(t *testing.T) {
	b := newBackend(t)
	fields := map[string]any{}
	mouse := b.Mouse(t, "v1", "m")
	mouse.Object["spec"] = map[string]any{}
	for i := range 20 {
		name := fmt.Sprint("field", i)
		fields[name] = map[string]any{"type": "string"}
		fields["mode"] = map[string]any{"type": "string", "enum": []any{name}}
		tree.Map(mouse.Object["spec"])["mode"] = name
		if i%2 == 0 {
			tree.Map(mouse.Object["spec"])[name] = "x"
		}
		crd := b.MiceCRD(t, "v1")
		tree.Map(tree.List(tree.Map(crd.Object["spec"])["versions"])[0])["schema"] = map[string]any{"openAPIV3Schema": map[string]any{
			"type": "object", "properties": map[string]any{"spec": map[string]any{"type": "object", "properties": fields}},
		}}
		_, err := b.TryInstall(t, contract.Objects{crd, mouse})
		require.NoError(t, err, "release %d", i)
		require.Equal(t, mouse.Object["spec"], b.Live(t, mouse).Object["spec"])
	}
}

func TestARepeatedKeyInAnyCustomResourceIsRefusedBeforeAnyWrite(t *testing.T) {
	installGadgets(t)
	b := newBackend(t)
	withParts := func(name, parts string) ensure.Object {
		return contract.Parse(t, "{apiVersion: e2e.example.com/v1, kind: Gadget, metadata: {name: "+name+"}, spec: {parts: "+parts+"}}")
	}
	_, err := b.TryInstall(t, contract.Objects{withParts("a", "[{name: a}, {name: b}]"), withParts("b", "[{name: a}, {name: a}]")}, bundle.Concurrency(1))
	require.ErrorContains(t, err, "duplicate entries for key")
	require.Zero(t, b.TakeWrites())
}

func TestAConversionWebhookThatIsDownDoesNotBlockItsMend(t *testing.T) {
	b := newBackend(t)
	crd := b.MiceCRD(t, "v1", "v2")
	t.Cleanup(func() { // the garbage collector would keep trying to list its kind
		require.NoError(t, ensure.Delete(context.Background(), b.Resource(t, crd), crd.GetName()))
	})
	mouse := b.Mouse(t, "v2", "m")
	b.Install(t, contract.Objects{crd, mouse, withImage("converter", "broken")}, contract.Summary(3, 0, 0, 0))
	converting := crd.DeepCopy()
	tree.Map(converting.Object["spec"])["conversion"] = map[string]any{
		"strategy": "Webhook", "webhook": map[string]any{"conversionReviewVersions": []any{"v1"}, "clientConfig": map[string]any{"url": deadURL}},
	}
	b.Install(t, contract.Objects{converting}, contract.Summary(0, 1, 0, 0))
	v2 := resourceFor(t, b.Dynamic, mouse, b.Namespace)
	until(t, func() bool {
		_, err := v2.Get(t.Context(), "m", metav1.GetOptions{})
		return err != nil
	})

	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	report, _, err := bundle.Ensure(ctx, b.Bundles, b.ID(), contract.Objects{converting, mouse, withImage("converter", "fixed")}, bundle.Prune())
	require.ErrorContains(t, err, "conversion webhook")
	require.Equal(t, contract.Summary(0, 1, 1, 0)+", 1 failed", report.Summary())
	require.Equal(t, "fixed", imageOf(t, b, "converter"))

	ctx, cancel = context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, _, err = bundle.Ensure(ctx, b.Bundles, b.ID(), contract.Objects{crd, mouse, withImage("converter", "fixed")}, bundle.Prune())
	require.NoError(t, err, "this release drops the conversion")
}

func TestTheBundlesOwnWebhookDoesNotBlockItsMend(t *testing.T) {

	type broken struct {
		b       contract.Backend
		fixed   *atomic.Bool
		hook    *unstructured.Unstructured
		allowed *unstructured.Unstructured
	}
	mends := map[string]func(t *testing.T, s broken) (contract.Objects, []bundle.Option){
		"by its configuration": func(_ *testing.T, s broken) (contract.Objects, []bundle.Option) {
			return contract.Objects{s.allowed}, nil
		},
		"by dropping it": func(*testing.T, broken) (contract.Objects, []bundle.Option) { return nil, nil },
		"by its Deployment": func(_ *testing.T, s broken) (contract.Objects, []bundle.Option) {
			rolledOut := ensure.ReadyWhen(func(*appsv1.Deployment) (bool, error) { return s.fixed.Swap(true), nil })
			return contract.Objects{s.hook}, []bundle.Option{bundle.For(bundle.Kind("Deployment"), rolledOut), bundle.RollbackOnError()}
		},
	}
	for _, resource := range []string{"mice", "secrets", "configmaps"} {
		for name, mend := range mends {
			t.Run(resource+" "+name, func(t *testing.T) {
				s := broken{b: newBackend(t), fixed: &atomic.Bool{}}
				b := s.b
				s.hook = webhookFor(t, b, "Validating", resource, serveAdmission(t, func(admission.Request) admission.Response {
					return admission.ValidationResponse(s.fixed.Load(), "a bug")
				}))
				s.allowed = webhookFor(t, b, "Validating", "podtemplates", "{url: '"+deadURL+"'}")
				release := func(version string) contract.Objects {
					mouse := contract.Annotated(b.Mouse(t, "v1", "m"), "v", version)
					return contract.Objects{b.MiceCRD(t, "v1"), mouse, contract.Secret("s", "v", version), withImage("backend", version)}
				}
				b.Install(t, append(release("1"), s.hook), contract.Summary(5, 0, 0, 0))
				untilRefused(t, b, map[string]*unstructured.Unstructured{
					"mice":       b.Mouse(t, "v1", "probe"),
					"secrets":    contract.Parse(t, "{apiVersion: v1, kind: Secret, metadata: {name: probe}}"),
					"configmaps": contract.Parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}}"),
				}[resource])

				hooks, opts := mend(t, s)
				objects := append(release("2"), hooks...)
				if resource == "configmaps" { // with no claim there is no wait, so the Pods come up in their own time
					opts = []bundle.Option{contract.After("backend", func() { s.fixed.Store(name == "by its Deployment") })}
				}
				report, err := b.TryInstall(t, objects, append(opts, bundle.Prune())...)
				require.NoError(t, err)
				require.GreaterOrEqual(t, report.Count(ensure.Updated), 3, "%s", report)
				require.Equal(t, 1-len(hooks), report.Count(bundle.Deleted))
				b.Install(t, objects, contract.Summary(0, 0, len(objects), 0), bundle.Prune())
			})
		}
	}
}

func TestAnotherWebhooksRefusalStopsTheLaterStages(t *testing.T) {
	b := newBackend(t)
	hook := webhookFor(t, b, "Validating", "secrets", "{url: '"+deadURL+"'}")
	contract.Must(t, b.Resource(t, hook), hook, ensure.Created)
	untilRefused(t, b, contract.Parse(t, "{apiVersion: v1, kind: Secret, metadata: {name: probe}}"))
	report, err := b.TryInstall(t, contract.Objects{contract.Secret("s"), contract.Deployment("web")})
	require.ErrorContains(t, err, "failed calling webhook")
	require.Equal(t, 1, report.Count(bundle.Skipped))
}

func TestADeleteGetsPastAnOwnWebhookThatRefusesTheParent(t *testing.T) {
	b := newBackend(t)
	hook := webhookFor(t, b, "Validating", "configmaps", "{url: '"+deadURL+"'}")
	b.Install(t, contract.Objects{hook, contract.Secret("s")}, contract.Summary(2, 0, 0, 0))
	untilRefused(t, b, contract.Parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}}"))
	require.Equal(t, contract.Summary(0, 0, 0, 2), b.Uninstall(t).Summary())
	b.Gone(t, hook, contract.Secret("s"), contract.ConfigMap("kubekeep.app"))
}

func TestAKindThatCannotBeReadFailsOnlyItsOwnMembers(t *testing.T) {
	b := newBackend(t)
	objects := contract.Objects{contract.Secret("s"), contract.ConfigMap("a"), withImage("web", "1")}
	b.Install(t, objects, contract.Summary(3, 0, 0, 0))
	b.Bundles = connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.Contains(r.URL.Path, "/secrets") {
			return nil, assert.AnError
		}
		return next.RoundTrip(r)
	}))
	objects[2] = withImage("web", "2")
	report, err := b.TryInstall(t, objects)
	require.ErrorIs(t, err, assert.AnError)
	require.Equal(t, contract.Summary(0, 1, 1, 0)+", 1 failed", report.Summary())

	report, err = bundle.Delete(t.Context(), b.Bundles, b.ID())
	require.ErrorIs(t, err, assert.AnError)
	require.Equal(t, 2, report.Count(bundle.Deleted))
	b.Bundles = connect(t, plane.Config)
	require.Equal(t, contract.Summary(0, 0, 0, 1), b.Uninstall(t).Summary())
}
