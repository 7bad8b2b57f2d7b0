package webhookclient_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/webhookclient"
)

func widget(version, name string) string {
	return fmt.Sprintf(`{"apiVersion":"shop.test/%s","kind":"Widget","metadata":{"annotations":{"not valid":"but old"},`+
		`"generation":1,"labels":{"tier":"web"},"name":%q,"namespace":"shop","uid":"u"},"spec":{"size":9007199254740993}}`, version, name)
}

func widgets(objects ...string) (raw []runtime.RawExtension) {
	for _, object := range objects {
		raw = append(raw, runtime.RawExtension{Raw: []byte(object)})
	}
	return raw
}

// converter converts from v1 to v2, and then makes the replacements in its reply.
func converter(t *testing.T, oldNew ...string) config {
	_, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			Request struct {
				UID, DesiredAPIVersion string
				Objects                json.RawMessage
			}
		}
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&review))
		asked := review.Request
		assert.NotContains(t, string(asked.Objects), asked.DesiredAPIVersion)
		objects := strings.ReplaceAll(string(asked.Objects), "shop.test/v1", asked.DesiredAPIVersion)
		answer := fmt.Sprintf(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview",`+
			`"response":{"uid":%q,"result":{"status":"Success"},"convertedObjects":%s}}`, asked.UID, objects)
		fmt.Fprint(w, strings.NewReplacer(oldNew...).Replace(answer))
	})
	return c
}

func TestConvertKeepsTheOrderAndSendsOnlyWhatNeedsIt(t *testing.T) {
	var events tally
	m := newManager(t, events.option())
	c := converter(t)
	typed := &unstructured.Unstructured{}
	require.NoError(t, typed.UnmarshalJSON([]byte(widget("v1", "c"))))
	given := append(widgets(widget("v1", "a"), widget("v2", "b")), runtime.RawExtension{Object: typed})

	converted, err := m.Convert(t.Context(), c, "shop.test/v2", given)
	require.NoError(t, err)
	require.Equal(t, widgets(widget("v2", "a"), widget("v2", "b"), widget("v2", "c")), converted)
	require.Equal(t, widget("v1", "a"), string(given[0].Raw))

	again, err := m.Convert(t.Context(), c, "shop.test/v2", converted)
	require.NoError(t, err)
	require.Equal(t, converted, again)
	require.Equal(t, 1, events.of("callok"))
}

func TestOfTheMetadataConvertChangesOnlyLabelsAndAnnotations(t *testing.T) {
	labelsAndAnnotations := []string{`"web"`, `"db"`, `"annotations":{"not valid":"but old"},`, ""}
	c := converter(t, append(labelsAndAnnotations, `"generation":1`, `"finalizers":["mine"]`)...)
	converted, err := newManager(t).Convert(t.Context(), c, "shop.test/v2", widgets(widget("v1", "a")))
	require.NoError(t, err)
	require.Equal(t, widgets(strings.NewReplacer(labelsAndAnnotations...).Replace(widget("v2", "a"))), converted)
}

func TestAWrongConversionReplyIsAnError(t *testing.T) {
	for want, change := range map[string][]string{
		`its kind is "Status"`:                       {"ConversionReview", "Status"},
		`in "apiextensions.k8s.io/v1beta1"`:          {"k8s.io/v1", "k8s.io/v1beta1"},
		"it has no response":                         {`"response"`, `"Response"`},
		`invalid reply: its UID is "other`:           {`{"uid":"`, `{"uid":"other`},
		`its result is "Failure": too old`:           {`"Success"`, `"Failure","message":"too old"`},
		`its result is ""`:                           {`"status":"Success"`, ""},
		"it has 1 objects, not 2":                    {"," + widget("v2", "b"), ""},
		"it has 3 objects, not 2":                    {"[", "[{},"},
		`object 0: its apiVersion is "shop.test/v1"`: {"shop.test/v2", "shop.test/v1"},
		`object 0: its kind is "Gadget"`:             {"Widget", "Gadget"},
		`object 1: its name is "a", not "b"`:         {`"name":"b"`, `"name":"a"`},
		`object 0: its namespace is "other"`:         {`"shop"`, `"other"`},
		`object 0: its UID is "other"`:               {`"u"`, `"other"`},
		"object 0: it has no metadata":               {`"metadata"`, `"other"`},
		"object 1: not one well-formed":              {widget("v2", "b"), "null"},
		"metadata.labels: Invalid":                   {`"web"`, `"not valid"`},
		"metadata.annotations: Invalid":              {"but old", "and new"},
		"cannot unmarshal number":                    {`"web"`, "1"},
	} {
		var events tally
		given := widgets(widget("v1", "a"), widget("v1", "b"))
		converted, err := newManager(t, events.option()).Convert(t.Context(), converter(t, change...), "shop.test/v2", given)
		var failure *webhookclient.ErrCallingWebhook
		require.ErrorAs(t, err, &failure, want)
		require.ErrorContains(t, err, want)
		require.Nil(t, converted)
		require.Equal(t, 1, events.of("callinvalid"))
	}
}

func TestConvertSendsNoBadInput(t *testing.T) {
	s, c := serve(t, http.NotFound)
	m := newManager(t)
	_, err := m.Convert(t.Context(), c, "", widgets(widget("v1", "a")))
	require.ErrorContains(t, err, "not an apiVersion")
	for _, object := range []string{"", "{}", widget("v1", "a") + ",{}"} {
		_, err := m.Convert(t.Context(), c, "shop.test/v2", widgets(object))
		require.ErrorContains(t, err, "object 0")
	}
	require.Zero(t, s.Accepted())
}
