package bundle_test

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func operatorAt(image string) *appsv1.Deployment {
	d := contract.Deployment("operator")
	d.Spec.Template.Spec.Containers[0].Image = image
	return d
}

func runsBrokenImage(t *testing.T, c *ensuretest.Cluster) bool {
	d, err := c.Client.AppsV1().Deployments("shop").Get(t.Context(), "operator", metav1.GetOptions{})
	return err == nil && d.Spec.Template.Spec.Containers[0].Image == "broken"
}

// withWebhook returns a webhook configuration, and a process that cannot write
// ConfigMaps, so not the parent, while that exists and its backend is broken.
func withWebhook(t *testing.T, c *ensuretest.Cluster) (contract.Backend, ensure.Object) {
	b := backend(c)
	hook := contract.Parse(t, "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hook}, webhooks: [{name: h.example.com}]}")
	b.Bundles = intercepted(c, func(ctx context.Context, r *request, send func() error) error {
		_, err := ensure.Get(ctx, b.Resource(t, hook), "hook")
		if r.resource == "configmaps" && r.verb == "update" && err == nil && runsBrokenImage(t, c) {
			return apierrors.NewInternalError(errors.New(`failed calling webhook "h.example.com": no endpoints`))
		}
		return send()
	})
	return b, hook
}

func tryForAMinute(t *testing.T, b contract.Backend, objects contract.Objects, opts ...bundle.Option) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, _, err := bundle.Ensure(ctx, b.Bundles, b.ID(), objects, append(opts, bundle.For(bundle.Kind("Deployment"), ensure.WaitReady()))...)
	return err
}

func TestARollbackRemovesAnOwnWebhookThatRefusesTheParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, hook := withWebhook(t, ensuretest.New())
		require.ErrorIs(t, tryForAMinute(t, b, contract.Objects{operatorAt("broken"), hook}, bundle.RollbackOnError()), context.DeadlineExceeded)
		b.Gone(t, hook, operatorAt(""), contract.ConfigMap("kubekeep.app"))
	})
}

func TestAMendWithNoClaimSupersedesToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b, hook := withWebhook(t, c)
		first := make(chan error)
		go func() {
			first <- tryForAMinute(t, b, contract.Objects{operatorAt("broken"), hook}, bundle.RollbackOnError())
		}()
		synctest.Wait()
		second, _ := withWebhook(t, c)
		second.Install(t, contract.Objects{operatorAt("fixed"), hook}, contract.Summary(0, 1, 1, 0))
		require.ErrorIs(t, <-first, bundle.ErrSuperseded)
		b.Live(t, operatorAt(""))
	})
}

func TestARollbackGetsPastAKindThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b := backend(c)
		b.Bundles = intercepted(c, func(ctx context.Context, r *request, send func() error) error {
			if r.resource == "mice" && runsBrokenImage(t, c) {
				<-ctx.Done()
			}
			return cmp.Or(ctx.Err(), send())
		})
		b.Install(t, contract.Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m"), operatorAt("good")}, contract.Summary(3, 0, 0, 0))
		require.Error(t, tryForAMinute(t, b, contract.Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m"), operatorAt("broken")}, bundle.RollbackOnError()))
		require.False(t, runsBrokenImage(t, c))
	})
}

func TestARecreateNeedsNoList(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	b.Bundles = intercepted(c, func(_ context.Context, r *request, send func() error) error {
		if r.verb == "list" {
			return apierrors.NewForbidden(corev1.Resource(r.resource), "", errors.New("no"))
		}
		return send()
	})
	claim := contract.Claim("data", corev1.ReadWriteOnce)
	b.Install(t, contract.Objects{claim, contract.Job("j", "job:1")}, contract.Summary(2, 0, 0, 0))
	b.Install(t, contract.Objects{claim, contract.Job("j", "job:2")}, contract.Summary(0, 1, 1, 0), bundle.For(nil, ensure.RecreateIfImmutable()))
}

func TestASearchThatMetAnOutageIsMadeAgain(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	crd := b.MiceCRD(t, "v1")
	contract.Must(t, b.Resource(t, crd), crd, ensure.Created)
	b.Install(t, contract.Objects{b.Mouse(t, "v1", "m"), contract.Secret("s")}, contract.Summary(2, 0, 0, 0))
	require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "kubekeep.app"))
	var down atomic.Bool
	b.Bundles = intercepted(c, func(_ context.Context, r *request, send func() error) error {
		if r.resource == "mice" && down.Load() {
			return apierrors.NewServiceUnavailable("down")
		}
		return send()
	})
	for _, isDown := range []bool{true, false} {
		down.Store(isDown)
		require.Equal(t, 1, b.Uninstall(t).Count(bundle.Deleted))
	}
}

func TestADeleteWithNoParentSearchesOnlyOnce(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	b.Install(t, contract.Objects{contract.ClusterRole("role")}, contract.Summary(1, 0, 0, 0))
	require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "kubekeep.app"))
	var requests atomic.Int32
	b.Bundles = intercepted(c, func(_ context.Context, _ *request, send func() error) error {
		requests.Add(1)
		return send()
	})
	b.Uninstall(t)
	b.Gone(t, contract.ClusterRole("role"))
	requests.Store(0)
	b.Uninstall(t)
	require.EqualValues(t, 5, requests.Load())
}

// failingMice returns a process whose requests for mice get the error that fault gives.
func failingMice(c *ensuretest.Cluster, fault func(*request) error) contract.Backend {
	b := backend(c)
	b.Bundles = intercepted(c, func(_ context.Context, r *request, send func() error) error {
		if r.resource == "mice" {
			if err := fault(r); err != nil {
				return err
			}
		}
		return send()
	})
	return b
}

func TestAConversionWebhookThatIsDownDoesNotBlockItsMend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b := failingMice(c, func(*request) error {
			return apierrors.NewInternalError(errors.New("conversion webhook for Mouse failed"))
		})
		release := func(image string) contract.Objects {
			return contract.Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m"), operatorAt(image)}
		}
		backend(c).Install(t, release("broken"), contract.Summary(3, 0, 0, 0))
		report, err := b.TryInstall(t, release("fixed"), bundle.Prune())
		require.ErrorContains(t, err, "conversion webhook")
		require.Equal(t, contract.Summary(0, 1, 1, 0)+", 1 failed", report.Summary())
		require.False(t, runsBrokenImage(t, c))
	})
}

func TestAReleaseMendsOrDropsAnOwnWebhookThatRefusesItsCustomResource(t *testing.T) {
	for name, mends := range map[string]bool{"mends": true, "drops": false} {
		inBubble(t, name, func(t *testing.T) {
			c := ensuretest.New()
			direct, hook := withWebhook(t, c)
			hooks := direct.Resource(t, hook)
			b := failingMice(c, func(r *request) error {
				live, err := ensure.Get(t.Context(), hooks, "hook")
				if r.verb == "patch" && err == nil && live.GetAnnotations()["mended"] == "" {
					return apierrors.NewBadRequest(`admission webhook "h.example.com" denied the request`)
				}
				return nil
			})
			b.Install(t, contract.Objects{b.MiceCRD(t, "v1"), hook}, contract.Summary(2, 0, 0, 0))
			next := contract.Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m")}
			_, err := b.TryInstall(t, append(next, hook), bundle.Prune())
			require.ErrorContains(t, err, "denied the request")
			if mends {
				next = append(next, contract.Annotated(hook, "mended", "yes"))
			}
			_, err = b.TryInstall(t, next, bundle.Prune())
			require.NoError(t, err)
			b.Install(t, next, contract.Summary(0, 0, len(next), 0), bundle.Prune())
		})
	}
}
