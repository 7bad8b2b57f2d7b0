package bundle_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func claimOf(class, name string) *corev1.PersistentVolumeClaim {
	claim := contract.Claim(name, corev1.ReadWriteOnce)
	claim.Spec.StorageClassName = &class
	return claim
}

func storageClass(name string, mode storagev1.VolumeBindingMode) *storagev1.StorageClass {
	return &storagev1.StorageClass{Name: name, Provisioner: "example.com/none", VolumeBindingMode: &mode}
}

func lazyClass() *storagev1.StorageClass {
	return storageClass("lazy", storagev1.VolumeBindingWaitForFirstConsumer)
}

// ensureForAMinute is for a bubble, where the minute takes no time.
func ensureForAMinute(t *testing.T, cluster *bundle.Cluster, objects contract.Objects, opts ...bundle.Option) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, _, err := bundle.Ensure(ctx, cluster, simulatedID, objects, opts...)
	return err
}

func TestAWaitForAClaimGoesByItsClass(t *testing.T) {
	forbidden := apierrors.NewForbidden(storagev1.Resource("storageclasses"), "", assert.AnError)
	ownRule := bundle.For(nil, ensure.ReadyWhen(func(*corev1.PersistentVolumeClaim) (bool, error) { return true, nil }))
	for name, test := range map[string]struct {
		class   string
		refusal error
		option  bundle.Option
		// pending is "" if the wait is to succeed.
		pending string
	}{
		"missing":              {class: "typo", option: bundle.WaitReady(), pending: `StorageClass "typo" does not exist`},
		"missing, in a wave":   {class: "typo", option: contract.InWaves("later"), pending: `StorageClass "typo" does not exist`},
		"binds at once":        {class: "eager", option: bundle.WaitReady(), pending: `StorageClass "eager" binds at once`},
		"waits for a consumer": {class: "lazy", option: bundle.WaitReady()},
		"may not be read":      {class: "typo", option: bundle.WaitReady(), refusal: forbidden},
		"cannot be read now":   {class: "lazy", option: bundle.WaitReady(), refusal: apierrors.NewServiceUnavailable("down"), pending: `StorageClass "lazy" cannot be read: down`},
		"is beside the point":  {class: "typo", option: ownRule},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := ensuretest.New(lazyClass(), storageClass("eager", storagev1.VolumeBindingImmediate))
				cluster := intercepted(c, func(_ context.Context, r *request, send func() error) error {
					if r.resource == "storageclasses" && test.refusal != nil {
						return test.refusal
					}
					return send()
				})
				err := ensureForAMinute(t, cluster, contract.Objects{claimOf(test.class, "data"), contract.Secret("later")}, test.option)
				if test.pending == "" {
					require.NoError(t, err)
					return
				}
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorContains(t, err, test.pending)
			})
		})
	}
}

func TestAWaitForAClaimEndsOnceItsClassComesOrItIsBound(t *testing.T) {
	for name, mend := range map[string]func(*ensuretest.Cluster) error{
		"class": func(c *ensuretest.Cluster) error {
			_, err := c.Client.StorageV1().StorageClasses().Create(t.Context(), lazyClass(), metav1.CreateOptions{})
			return err
		},
		"volume": func(c *ensuretest.Cluster) error { return c.MarkReady(contract.In("shop", claimOf("lazy", "data"))) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := ensuretest.New()
				var mended atomic.Bool
				time.AfterFunc(30*time.Second, func() {
					mended.Store(true)
					assert.NoError(t, mend(c))
				})
				require.NoError(t, ensureForAMinute(t, c.Bundles, contract.Objects{claimOf("lazy", "data")}, bundle.WaitReady()))
				require.True(t, mended.Load())
			})
		})
	}
}

func TestManyClaimsShareTheReadsOfTheirClass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var claims contract.Objects
		for i := range 30 {
			claims = append(claims, claimOf("lazy", fmt.Sprint("data", i)))
		}
		var reads atomic.Int32
		cluster := intercepted(ensuretest.New(lazyClass()), func(_ context.Context, r *request, send func() error) error {
			if r.resource == "storageclasses" {
				reads.Add(1)
			}
			return send()
		})
		require.NoError(t, ensureForAMinute(t, cluster, claims, bundle.WaitReady()))
		require.Less(t, int(reads.Load()), len(claims))
	})
}

func TestAWatchedClusterJudgesAClaimByItsClassToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		objects := contract.Objects{claimOf("lazy", "data")}
		r.install(objects, contract.Summary(1, 0, 0, 0))
		for range 2 {
			require.ErrorContains(t, ensureForAMinute(t, r.Bundles, objects, bundle.WaitReady()), "does not exist")
			r.install(objects, contract.Summary(0, 0, 1, 0))
		}
		contract.Must(t, r.Client.StorageV1().StorageClasses(), lazyClass(), ensure.Created)
		r.install(objects, contract.Summary(0, 0, 1, 0), bundle.WaitReady())
		require.Zero(t, r.install(objects, contract.Summary(0, 0, 1, 0), bundle.WaitReady()))
	})
}
