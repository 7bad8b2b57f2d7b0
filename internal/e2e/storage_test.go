package e2e_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// claimOfClass creates a claim, and returns once the volume controller has given this reason for
// leaving it unbound. The class has the claim's name, and is missing if it has no spec.
func (s *subject) claimOfClass(name, class, reason string) contract.Objects {
	if class != "" {
		s.ensure("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NS-"+name+"}, "+class+"}", ensure.Created)
	}
	claim := contract.Claim(name, corev1.ReadWriteOnce)
	claim.Spec.StorageClassName = new(s.Namespace + "-" + name)
	objects := contract.Objects{claim}
	s.Install(s.t, objects, contract.Summary(1, 0, 0, 0))
	until(s.t, func() bool {
		selector := "involvedObject.name=" + name + ",reason=" + reason
		events, err := s.Client.CoreV1().Events(s.Namespace).List(s.t.Context(), metav1.ListOptions{FieldSelector: selector})
		return err == nil && len(events.Items) > 0
	})
	return objects
}

// stillPending returns the error of a wait that is ended when it reads a class for the third
// time. By then it has outlasted the time after which the claim alone would pass for ready.
func (s *subject) stillPending(objects contract.Objects) error {
	ctx, giveUp := context.WithCancel(s.t.Context())
	defer giveUp()
	reads := 0
	config := plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.Contains(r.URL.Path, "/storageclasses/") {
			reads++
			if reads == 3 {
				giveUp()
			}
		}
		return next.RoundTrip(r)
	})
	_, _, err := bundle.Ensure(ctx, connect(s.t, config), s.ID(), objects, bundle.WaitReady())
	require.ErrorIs(s.t, err, context.Canceled)
	return err
}

func claimsOfEachClass(t *testing.T, s *subject) {
	missing := s.claimOfClass("missing", "", "ProvisioningFailed")
	static := s.claimOfClass("static", "provisioner: kubernetes.io/no-provisioner", "ProvisioningFailed")
	external := s.claimOfClass("external", "provisioner: example.com/none", "ExternalProvisioning")
	lazy := s.claimOfClass("lazy", "provisioner: example.com/none, volumeBindingMode: WaitForFirstConsumer", "WaitForFirstConsumer")
	for name, asksForVolume := range map[string]bool{"missing": false, "static": false, "external": true, "lazy": false} {
		live := contract.Read(t, s.Client.CoreV1().PersistentVolumeClaims(s.Namespace), name)
		require.Equal(t, corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}, live.Status, name)
		require.Equal(t, asksForVolume, live.Annotations["volume.kubernetes.io/storage-provisioner"] != "", name)
	}

	unchanged := contract.Summary(0, 0, 1, 0)
	s.Install(t, lazy, unchanged, bundle.WaitReady())
	require.ErrorContains(t, s.stillPending(missing), `-missing" does not exist`)
	require.ErrorContains(t, s.stillPending(static), `-static" binds at once`)
	require.ErrorContains(t, s.stillPending(external), `-external" binds at once, but its provisioner example.com/none`)

	withoutClasses := s.Backend
	withoutClasses.Bundles = connect(t, account(t, s.Backend, "app", []rbacv1.PolicyRule{
		grant("", "configmaps", "get", "create", "update"), grant("", "persistentvolumeclaims", "get", "create", "patch"),
	}, nil))
	withoutClasses.Install(t, missing, unchanged, bundle.WaitReady())

	// A class need not exist for a claim to be bound to a volume that names it.
	_, err := s.try(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: NS}, spec: {storageClassName: NS-missing,
		capacity: {storage: 10Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /none}}}`)
	require.NoError(t, err)
	report := s.Install(t, missing, unchanged, bundle.WaitReady())
	live, _ := bundle.Live(report, missing[0].(*corev1.PersistentVolumeClaim))
	require.Equal(t, corev1.ClaimBound, live.Status.Phase)
}
