package e2e_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

var pairs = flag.Int("pairs", 80, "how many random pairs of bodies to try for each kind")

// After A, someone's edit and B, an object is what a fresh install of B would be.
func TestAnUpgradeEqualsAFreshInstall(t *testing.T) {
	for kind, sample := range samples() {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := newBackend(t)
			config, seen := recorded()
			resource := resourceFor(t, dynamic.NewForConfigOrDie(config), contract.Parse(t, sample.body(bodies{random: rand.New(rand.NewPCG(0, 0))})), b.Namespace)
			immutable := 0
			for seed := range *pairs {
				g := bodies{random: rand.New(rand.NewPCG(uint64(seed), uint64(len(kind)))), template: seed%2 == 0}
				first := sample.body(g)
				second := sample.body(g)
				var edit foreignEdit
				if i := g.random.IntN(len(sample.edits) + 1); i < len(sample.edits) {
					edit = sample.edits[i]
				}
				story := fmt.Sprintf("seed %d\nA: %s\nedit: %s\nB: %s", seed, first, edit.patch, second)
				put := func(name, text string) (ensure.Result[*unstructured.Unstructured], error) {
					return ensureAs(t, resource, fmt.Sprint(name, seed), text, g.template)
				}
				created, err := put("upgraded", first)
				require.NoError(t, err, story)
				patch, err := yaml.YAMLToJSON([]byte("{metadata: {labels: {theirs: x}}, " + edit.patch + "}"))
				require.NoError(t, err)
				_, err = resource.Patch(t.Context(), created.Object.GetName(), types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "someone-else"})
				require.True(t, err == nil || apierrors.IsInvalid(err), "%s: %v", story, err) // not every edit fits every A
				edited := err == nil

				upgraded, err := put("upgraded", second)
				if slices.ContainsFunc(remote.Causes(err), quirks.IsImmutable) {
					immutable++
					continue
				}
				require.NoError(t, err, story)
				fresh, err := put("fresh", second)
				require.NoError(t, err, story)
				require.Equal(t, edited, upgraded.Object.GetLabels()["theirs"] == "x", story)
				require.Empty(t, unexplained(t, fresh.Object, upgraded.Object, sample.allocated, edit.fields), story)

				seen.take()
				_, err = put("upgraded", second)
				require.NoError(t, err, story)
				_, writes := seen.take()
				require.Empty(t, writes, story)
			}
			require.Less(t, immutable, *pairs/2)
		})
	}
}

// ensureAs sends text as it is, or through its Go type.
func ensureAs(t *testing.T, resource dynamic.ResourceInterface, name, text string, template bool) (ensure.Result[*unstructured.Unstructured], error) {
	u := contract.Parse(t, text)
	u.SetName(name)
	if template {
		result, _, err := ensure.Ensure(t.Context(), ensure.Dynamic(resource), contract.Owner, u)
		return result, err
	}
	typed := map[string]func(*testing.T, dynamic.ResourceInterface, *unstructured.Unstructured) error{
		"Deployment": ensureTyped[*appsv1.Deployment], "DaemonSet": ensureTyped[*appsv1.DaemonSet], "StatefulSet": ensureTyped[*appsv1.StatefulSet],
		"Service": ensureTyped[*corev1.Service], "Secret": ensureTyped[*corev1.Secret], "NetworkPolicy": ensureTyped[*networkingv1.NetworkPolicy],
	}
	if err := typed[u.GetKind()](t, resource, u); err != nil {
		return ensure.Result[*unstructured.Unstructured]{}, err
	}
	return ensure.Result[*unstructured.Unstructured]{Object: contract.Read(t, ensure.Dynamic(resource), name)}, nil
}

func ensureTyped[T ensure.Object](t *testing.T, resource dynamic.ResourceInterface, u *unstructured.Unstructured) error {
	typed, err := object.As[T](u, u.GroupVersionKind())
	require.NoError(t, err)
	_, _, err = ensure.Ensure(t.Context(), ensure.Typed[T](resource, nil), contract.Owner, typed)
	return err
}

// unexplained returns the differences that are neither allocated values nor someone's
// additions to a field that they edited. What the fresh object has must be there.
func unexplained(t *testing.T, fresh, upgraded *unstructured.Unstructured, allocated, edited []string) (differences []string) {
	changes, err := object.Changes(fresh, upgraded, false)
	require.NoError(t, err)
	for _, change := range changes {
		path := change.Path.String()
		isAllocated := slices.ContainsFunc(allocated, func(field string) bool { return strings.HasSuffix(path, field) }) && change.New != "None"
		isEdited := slices.ContainsFunc(edited, func(field string) bool { return strings.HasPrefix(path, field) })
		if change.Path[0].Key != "metadata" && !isAllocated && (!isEdited || !contains(change.New, change.Old)) {
			differences = append(differences, fmt.Sprintf("%s: %v, but %v when fresh", path, change.New, change.Old))
		}
	}
	return differences
}

// contains reports whether whole has all of part, which may be nil.
func contains(whole, part any) bool {
	for key, value := range tree.Map(part) {
		if key != "nodePort" && !contains(tree.Map(whole)[key], value) {
			return false
		}
	}
	for _, item := range tree.List(part) {
		if !slices.ContainsFunc(tree.List(whole), func(other any) bool { return contains(other, item) }) {
			return false
		}
	}
	return part == nil || tree.Map(part) != nil || tree.List(part) != nil || tree.Equal(whole, part)
}

func TestObjectsOfFormatV1SettleInOneWriteThatRestartsNoPod(t *testing.T) {
	v1 := buildReleased(t)
	b := newBackend(t)
	var all []string
	for kind, sample := range samples() {
		for seed := range 20 {
			g := bodies{random: rand.New(rand.NewPCG(uint64(seed), 7)), template: true}
			all = append(all, strings.Replace(sample.body(g), "metadata: {name: a}", fmt.Sprintf("metadata: {name: %s%d}", strings.ToLower(kind), seed), 1))
		}
	}
	// That release leaves a dropped account in place, and mending it now would restart the Pods.
	v1.do(t, b, "ensure", deployment("serviceAccountName: old", ""))
	manifests := strings.Join(append(all, deployment("", "")), "\n---\n")
	v1.do(t, b, "ensure", manifests)

	before, err := bundle.Get(t.Context(), b.Bundles, b.ID())
	require.NoError(t, err)
	config, seen := recorded()
	for _, most := range []int{1, 0} {
		_, _, err := bundle.Ensure(t.Context(), connect(t, config), b.ID(), parseAll(t, manifests))
		require.NoError(t, err)
		_, writes := seen.take()
		counts := map[string]int{}
		for _, write := range writes {
			counts[write]++
			if !strings.HasSuffix(write, "kubekeep.app") {
				require.LessOrEqual(t, counts[write], most, write)
			}
		}
	}
	after, err := bundle.Get(t.Context(), b.Bundles, b.ID())
	require.NoError(t, err)
	for i := range before {
		require.Equal(t, before[i].GetUID(), after[i].GetUID())
		require.Equal(t, before[i].Object["spec"], after[i].Object["spec"], before[i].GetName())
	}
}
