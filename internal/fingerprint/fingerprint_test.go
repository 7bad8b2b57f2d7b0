package fingerprint_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/randfill"

	"github.com/kubekeep/kubekeep/internal/fingerprint"
)

func of(v any) fingerprint.Sum { return fingerprint.Sum(0).Value(v) }

func TestACopyHasTheSameFingerprintAndNothingElseHas(t *testing.T) {
	seen := map[fingerprint.Sum]bool{}
	for seed := range int64(300) {
		set := &appsv1.StatefulSet{}
		randfill.NewWithSeed(seed).NilChance(0.5).NumElements(1, 2).Fill(&set.Spec)
		require.Equal(t, of(set), of(set.DeepCopy()))
		require.False(t, seen[of(set)])
		seen[of(set)] = true
	}
}

func TestNearlyEqualValuesDiffer(t *testing.T) {
	type tree = map[string]any
	values := []any{
		nil, "", "a", false, true, int64(0), int64(1), 1.5, []any{}, []any{nil}, []any{"a", "b"}, []any{"b", "a"}, []any{[]any{"a"}, "b"}, []any{[]any{"a", "b"}},
		tree{}, tree{"a": nil}, tree{"a": "b"}, tree{"b": "a"}, tree{"a": "1", "b": "2"}, tree{"a": "2", "b": "1"}, tree{"a": tree{"b": "c"}}, tree{"a": tree{}, "b": "c"},
		&rbacv1.Role{}, &rbacv1.Role{Rules: []rbacv1.PolicyRule{}}, &rbacv1.Role{Rules: []rbacv1.PolicyRule{{}}},
		&appsv1.Deployment{}, &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(0))}},
		&corev1.Secret{Data: map[string][]byte{"a": {1}}}, &corev1.Secret{Data: map[string][]byte{"a": {2}}},
		&corev1.Secret{StringData: map[string]string{"a": "b"}}, &corev1.Secret{StringData: map[string]string{"b": "a"}},
	}
	seen := map[fingerprint.Sum]any{}
	for _, value := range values {
		require.NotContains(t, seen, of(value), "%#v", value)
		seen[of(value)] = value
	}
}
