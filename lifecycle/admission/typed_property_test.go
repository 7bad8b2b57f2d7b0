package admission_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/randfill"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// The same edits are made to a Pod and to a wider type, which has a field that Pod
// lacks in each struct. The wider type's result is what the patch must give.

type widePod struct {
	Future string `json:"future"`
	Spec   struct {
		Future      string           `json:"future"`
		Containers  []wideContainer  `json:"containers"`
		Tolerations []wideToleration `json:"tolerations,omitempty"`
	} `json:"spec"`
}

type wideContainer struct {
	Future string    `json:"future,omitempty"`
	Name   string    `json:"name"`
	Image  string    `json:"image"`
	Env    []wideEnv `json:"env,omitempty"`
}

type wideEnv struct {
	Future string `json:"future,omitempty"`
	corev1.EnvVar
}

// wideToleration is given no key, so that it can be recognised only by its values.
type wideToleration struct {
	Future string `json:"future,omitempty"`
	corev1.Toleration
}

// editor makes the same choices for the same seed.
type editor struct {
	*rand.Rand
	words int
}

func newEditor(seed, stream uint64) *editor {
	return &editor{Rand: rand.New(rand.NewPCG(seed, stream))}
}

func (e *editor) word() string {
	e.words++
	return fmt.Sprintf("w%d/~%d", e.words, e.Uint32())
}

func (e *editor) toleration() corev1.Toleration {
	return corev1.Toleration{Operator: corev1.TolerationOperator(e.word()), Value: e.word(), Effect: corev1.TaintEffect(e.word())}
}

func (e *editor) pod() (pod widePod) {
	pod.Future = e.word()
	pod.Spec.Future = e.word()
	for range e.IntN(5) {
		container := wideContainer{Future: e.word(), Name: e.word(), Image: e.word()}
		for range e.IntN(5) {
			container.Env = append(container.Env, wideEnv{e.word(), corev1.EnvVar{Name: e.word(), Value: e.word()}})
		}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	for range e.IntN(5) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, wideToleration{e.word(), e.toleration()})
	}
	return pod
}

// editList changes, removes, inserts and reorders items at random.
func editList[T any](e *editor, items []T, change func(*T), create func() T) (edited []T) {
	for _, item := range items {
		if e.IntN(2) == 0 {
			change(&item)
		}
		if e.IntN(4) > 0 {
			edited = append(edited, item)
		}
	}
	for range e.IntN(3) {
		edited = slices.Insert(edited, e.IntN(len(edited)+1), create())
	}
	if e.IntN(2) == 0 {
		e.Shuffle(len(edited), reflect.Swapper(edited))
	}
	return edited
}

func (e *editor) editPod(pod *corev1.Pod) {
	pod.Spec.Containers = editList(e, pod.Spec.Containers, func(c *corev1.Container) {
		c.Image = e.word()
		c.Env = editList(e, c.Env, func(v *corev1.EnvVar) { v.Value = e.word() }, func() corev1.EnvVar { return corev1.EnvVar{Name: e.word()} })
	}, func() corev1.Container { return corev1.Container{Name: e.word(), Image: e.word()} })
	pod.Spec.Tolerations = editList(e, pod.Spec.Tolerations, func(t *corev1.Toleration) { t.Value = e.word() }, e.toleration)
}

func (e *editor) editWidePod(pod *widePod) {
	pod.Spec.Containers = editList(e, pod.Spec.Containers, func(c *wideContainer) {
		c.Image = e.word()
		c.Env = editList(e, c.Env, func(v *wideEnv) { v.Value = e.word() }, func() wideEnv { return wideEnv{Name: e.word()} })
	}, func() wideContainer { return wideContainer{Name: e.word(), Image: e.word()} })
	pod.Spec.Tolerations = editList(e, pod.Spec.Tolerations, func(t *wideToleration) { t.Value = e.word() },
		func() wideToleration { return wideToleration{Toleration: e.toleration()} })
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, utiljson.Unmarshal([]byte(text), &value))
	return value
}

func TestAPatchLosesAndMovesNoUnknownField(t *testing.T) {
	for seed := range uint64(1000) {
		want := newEditor(seed, 0).pod()
		result := patched(t, mutator(newEditor(seed, 1).editPod), encode(t, want))
		newEditor(seed, 1).editWidePod(&want)
		require.Equal(t, want, decode[widePod](t, result), "seed %d", seed)
	}
}

func randomPod(seed int64) (pod corev1.Pod) {
	randfill.NewWithSeed(seed).NilChance(0.6).NumElements(0, 3).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(3000), resource.DecimalSI)
		},
		func(s *string, c randfill.Continue) { *s = []string{"", "a", "b", `~/<é>",]\`}[c.Intn(4)] },
		func(**metav1.FieldsV1, randfill.Continue) {}, // random bytes are not JSON
	).Fill(&pod)
	return pod
}

// withoutZeros drops what Go adds, as a hand-written manifest would.
func withoutZeros(t *testing.T, pod corev1.Pod) string {
	object := decode[any](t, encode(t, pod))
	tree.Walk(object, func(_ tree.Path, value any) {
		for name, child := range tree.Map(value) {
			if tree.IsEmpty(child) {
				delete(tree.Map(value), name)
			}
		}
	})
	return encode(t, object)
}

// Few distinct strings make many items look alike. However they are paired, the known
// fields must come out right.
func TestAPatchGivesExactlyTheFunctionsResult(t *testing.T) {
	for seed := range int64(100) {
		raw := withoutZeros(t, randomPod(seed))
		want := randomPod(-seed - 1)
		result := patched(t, mutator(func(pod *corev1.Pod) { *pod = want }), raw)
		wantMap := decode[map[string]any](t, encode(t, want))
		stored := encode(t, decode[corev1.Pod](t, result))
		require.Empty(t, tree.Diff(wantMap, decode[any](t, stored)), "seed %d", seed)

		result = patched(t, mutator(func(object *map[string]any) { *object = wantMap }), raw)
		require.Equal(t, wantMap, decode[map[string]any](t, result), "seed %d", seed)
	}
}
