package labels_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubekeep/kubekeep/labels"
)

func TestValueIsValidAndDistinct(t *testing.T) {
	long := strings.Repeat("a", 63)
	inputs := []string{"", "-", "--", "a/b", "a b", "a-b", "é", "\xff", long, long + "a", long + "b", long[:45] + "-" + long, long[:62] + "-x"}
	random := rand.New(rand.NewPCG(1, 1))
	alphabet := []rune("aZ9-._/ é")
	for range 5000 {
		text := make([]rune, random.IntN(80))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		inputs = append(inputs, string(text))
	}
	sources := map[string]string{}
	for _, input := range inputs {
		value := labels.Value(input)
		require.Empty(t, validation.IsValidLabelValue(value), "from %q", input)
		if len(validation.IsValidLabelValue(input)) == 0 {
			require.Equal(t, input, value)
		}
		if source, seen := sources[value]; seen {
			require.Equal(t, source, input)
		}
		sources[value] = input
	}
}

func TestSelectorForRefusesWhatWouldSelectTooMuch(t *testing.T) {
	for _, set := range []labels.Set{nil, {}, {"app": "a,b=c"}, {"!app": "a"}} {
		_, err := labels.SelectorFor(set)
		require.Error(t, err, "%v", set)
	}
	selector, err := labels.SelectorFor(labels.Set{"a": "1", "b": "2"})
	require.NoError(t, err)
	require.Equal(t, "a=1,b=2", selector.String())
}

func TestMergeLeavesItsInputs(t *testing.T) {
	first := labels.Set{"a": "1", "b": "1"}
	require.Equal(t, labels.Set{"a": "1", "b": "2"}, labels.Merge(first, nil, labels.Set{"b": "2"}))
	require.Equal(t, labels.Set{"a": "1", "b": "1"}, first)
}

func TestLegacyRefusesAnInvalidKey(t *testing.T) {
	_, err := labels.Legacy("not a key")
	require.ErrorContains(t, err, `"not a key"`)
}

func Example() {
	fmt.Println(labels.ForApp("shop"))
	fmt.Println(labels.SelectorForApp("shop"))
	fmt.Println(labels.SelectorForApp("Corner shop, no. 1"))
	// Output:
	// app.kubernetes.io/managed-by=kubekeep,app.kubernetes.io/name=shop
	// app.kubernetes.io/name=shop
	// app.kubernetes.io/name=Corner-shop--no.-1-a685c7b85f3023b0
}

func ExampleLegacy() {
	legacy, err := labels.Legacy("app")
	if err != nil {
		panic(err)
	}
	fmt.Println(legacy.ForApp("shop"))
	fmt.Println(legacy.AppOf(labels.Set{"app": "till"}))
	// Output:
	// app=shop
	// till true
}
