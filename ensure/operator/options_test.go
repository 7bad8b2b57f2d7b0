package operator_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// For matches only the given objects, and those are not the ones that a call deletes.
func TestChildrenRefuseAForThatCannotCoverDeletes(t *testing.T) {
	const (
		dryRun   = "ensure.DryRun inside For does not cover deletes"
		dataLoss = "ensure.AllowDataLoss inside For does not cover deletes"
	)
	for name, test := range map[string]struct {
		option bundle.Option
		want   string
	}{
		"DryRun for all":           {bundle.For(nil, ensure.DryRun()), dryRun},
		"DryRun for a kind":        {bundle.For(bundle.Kind("ClusterRole"), ensure.DryRun()), dryRun},
		"AllowDataLoss for all":    {bundle.For(nil, ensure.AllowDataLoss()), dataLoss},
		"AllowDataLoss for a kind": {bundle.For(bundle.Kind("Secret"), ensure.AllowDataLoss()), dataLoss},
	} {
		// Either call would delete the ClusterRole if it went ahead.
		before := []client.Object{service(80), contract.ClusterRole("reader")}
		refuses := func(r *rig, call func() error) {
			r.ensure(before, contract.Summary(2, 0, 0, 0))
			r.takeWrites()
			require.ErrorContains(r, call(), test.want)
			require.Zero(r, r.takeWrites())
			live(r, contract.ClusterRole("reader")) // takeWrites counts no deletes
		}
		onEachFake(t, name+"/Ensure", func(r *rig) {
			refuses(r, func() error {
				_, err := r.children().Ensure(r.Context(), r.parent, []client.Object{service(81), contract.ConfigMap("new")}, test.option)
				return err
			})
		})
		onEachFake(t, name+"/Finalize", func(r *rig) {
			refuses(r, func() error {
				done, err := r.children().Finalize(r.Context(), r.parent, test.option)
				require.False(r, done)
				return err
			})
		})
	}
}

func TestChildrenAcceptAForThatMisleadsNoOne(t *testing.T) {
	for name, test := range map[string]struct {
		options []bundle.Option
		// secretStays says whether the options spare a Secret that has data to lose.
		secretStays bool
	}{
		"DryRun beside the call's own": {
			options:     []bundle.Option{bundle.For(nil, ensure.DryRun()), bundle.DryRun(), bundle.AllowDataLoss()},
			secretStays: true,
		},
		"AllowDataLoss beside the call's own": {
			options: []bundle.Option{bundle.For(nil, ensure.AllowDataLoss()), bundle.AllowDataLoss()},
		},
		"AllowDataLoss for a recreate": {
			options:     []bundle.Option{bundle.For(nil, ensure.AllowDataLoss(), ensure.RecreateIfImmutable())},
			secretStays: true,
		},
	} {
		secret := []client.Object{contract.Secret("s", "password", "a")}
		onEachFake(t, name+"/Ensure", func(r *rig) {
			r.ensure(secret, contract.Summary(1, 0, 0, 0), oncePassword())
			_, err := r.children().Ensure(r.Context(), r.parent, nil, test.options...)
			require.NoError(r, err)
			require.Equal(r, test.secretStays, r.exists(contract.Secret("s")))
		})
		onEachFake(t, name+"/Finalize", func(r *rig) {
			r.ensure(secret, contract.Summary(1, 0, 0, 0), oncePassword())
			r.finalize(test.options...)
			require.Equal(r, test.secretStays, r.exists(contract.Secret("s")))
		})
	}
}
