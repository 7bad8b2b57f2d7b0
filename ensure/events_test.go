package ensure_test

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestAnEventHasTheObjectAsRelated(t *testing.T) {
	c := ensuretest.New().Client.CoreV1().ConfigMaps("shop")
	recorder := events.NewFakeRecorder(10)
	recorder.Verbose = true
	parent := contract.Parse(t, "{apiVersion: example.com/v1, kind: Store, metadata: {name: main}}")
	contract.Must(t, c, contract.ConfigMap("a"), ensure.Created, ensure.Events(recorder, parent))
	require.Len(t, recorder.Events, 1)
	require.Regexp(t, `^Normal Created Ensure ConfigMap shop/a created .*kind=Store.*kind=ConfigMap`, <-recorder.Events)
}

func TestALongNoteIsCutBetweenCharacters(t *testing.T) {
	for _, padding := range []string{"", "x"} { // one of them puts the limit inside a character
		client := ensuretest.New().Client
		client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, errors.New(padding + strings.Repeat("é", 1000))
		})
		recorder := events.NewFakeRecorder(10)
		_, _, err := ensure.Ensure(t.Context(), client.CoreV1().ConfigMaps("shop"), contract.Owner, contract.ConfigMap("a"),
			ensure.Events(recorder, contract.Deployment("web")))
		require.Error(t, err)
		require.Len(t, recorder.Events, 1)
		note, warned := strings.CutPrefix(<-recorder.Events, "Warning EnsureFailed ")
		require.True(t, warned, note)
		require.Contains(t, []int{1023, 1024}, len(note))
		require.True(t, utf8.ValidString(note))
	}
}

func TestAWrongRecorderIsRefusedBeforeAnyWrite(t *testing.T) {
	c := ensuretest.New()
	_, _, err := ensure.Ensure(t.Context(), c.Client.CoreV1().ConfigMaps("shop"), contract.Owner, contract.ConfigMap("a"), ensure.Events("text", nil))
	require.ErrorContains(t, err, "the recorder is a string")
	require.Empty(t, c.Writes())
}

func TestCreateOnlyRecordsOnlyTheCreation(t *testing.T) {
	c := ensuretest.New().Client.CoreV1().ConfigMaps("shop")
	recorder := events.NewFakeRecorder(10)
	for _, want := range []ensure.Action{ensure.Created, ensure.Exists} {
		contract.Must(t, c, contract.ConfigMap("a"), want, ensure.CreateOnly(), ensure.Events(recorder, nil))
		require.Len(t, recorder.Events, 1)
	}
}

func TestOnlyAPlainClientRecordsThatAnObjectExists(t *testing.T) {
	c := ensuretest.New()
	plain := c.Client.CoreV1().ConfigMaps("shop")
	contract.Must(t, plain, contract.ConfigMap("a"), ensure.Created)
	recorder := record.NewFakeRecorder(10)
	opts := []ensure.Option{ensure.CreateOnly(), ensure.Events(recorder, nil)}

	empty := corelisters.NewConfigMapLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)).ConfigMaps("shop")
	contract.Must(t, ensure.Cached(plain, empty), contract.ConfigMap("a"), ensure.Exists, opts...)
	id := bundle.ID{Namespace: "shop", Name: "app"}
	report, _, err := bundle.Ensure(t.Context(), c.Bundles, id, contract.Objects{contract.ConfigMap("a")}, bundle.Adopt(), bundle.For(nil, opts...))
	require.NoError(t, err)
	require.Equal(t, 1, report.Count(ensure.Exists))
	require.Empty(t, recorder.Events)

	contract.Must(t, plain, contract.ConfigMap("a"), ensure.Exists, opts...)
	require.Len(t, recorder.Events, 1)
	require.Equal(t, "Normal Exists ConfigMap shop/a already exists", <-recorder.Events)
}
