package admission_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1beta1 "k8s.io/api/policy/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// store has the shape of a kubebuilder type.
type store struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              storeSpec `json:"spec,omitzero"`
}

type storeSpec struct {
	Size    int64      `json:"size"`
	Owner   string     `json:"owner"`
	Shelves []shelf    `json:"shelves"`
	Backup  *storeSpec `json:"backup,omitempty"`
}

type shelf struct {
	Name  string `json:"name,omitempty"`
	Goods string `json:"goods,omitempty"`
	Row   int    `json:"row,omitempty"`
}

func (*store) DeepCopyObject() runtime.Object { panic("a handler needs no copy") }

func mutator[T any](edit func(*T)) admission.ReviewFunc {
	return admission.Mutate(func(_ context.Context, _ *admissionv1.AdmissionRequest, obj *T) error {
		edit(obj)
		return nil
	})
}

func patchFor(t *testing.T, review admission.ReviewFunc, object string) string {
	t.Helper()
	response, err := review(t.Context(), creation("", object))
	require.NoError(t, err)
	require.True(t, response.Allowed)
	return string(response.Patch)
}

// patched applies the review's patch with the API server's library.
func patched(t *testing.T, review admission.ReviewFunc, object string) string {
	t.Helper()
	text := patchFor(t, review, object)
	if text == "" {
		return object
	}
	patch, err := jsonpatch.DecodePatch([]byte(text))
	require.NoError(t, err)
	result, err := patch.Apply([]byte(object))
	require.NoError(t, err, "%s on %s", text, object)
	return string(result)
}

func TestMutatePatchesOnlyWhatChanged(t *testing.T) {
	const pod = `{"kind": "Pod", "future": 18446744073709551615, "spec": {"hostPID": false, "containers": [
		{"name": "a", "future": 1, "resources": {"limits": {"cpu": "1000m", "memory": 1e3}}}, {"name": "b"}]}}`
	oneCPU := corev1.ResourceList{"cpu": resource.MustParse("1")}
	annotate := func(obj metav1.Object) { obj.SetAnnotations(map[string]string{"a/b~c": "d"}) }
	const annotated = `[{"op":"add","path":"/metadata","value":{"annotations":{"a/b~c":"d"}}}]`
	for name, test := range map[string]struct {
		review        admission.ReviewFunc
		object, patch string
	}{
		"nothing":           {mutator(func(*corev1.Pod) {}), pod, ""},
		"an equal quantity": {mutator(func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits["cpu"] = oneCPU["cpu"] }), pod, ""},
		"a missing parent": {
			mutator(func(p *corev1.Pod) { p.Spec.Containers[1].Resources.Limits = oneCPU }), pod,
			`[{"op":"add","path":"/spec/containers/1/resources","value":{"limits":{"cpu":"1"}}}]`,
		},
		"an empty struct that was asked for": {
			mutator(func(p *corev1.Pod) { p.Spec.SecurityContext = &corev1.PodSecurityContext{} }), pod,
			`[{"op":"add","path":"/spec/securityContext","value":{}}]`,
		},
		"an item in front": {
			mutator(func(p *corev1.Pod) {
				p.Spec.Containers = slices.Insert(p.Spec.Containers, 0, corev1.Container{Name: "c"})
			}), pod,
			`[{"op":"add","path":"/spec/containers/0","value":{"name":"c","resources":{}}}]`,
		},
		"a built-in type": {mutator(func(p *corev1.Pod) { annotate(p) }), pod, annotated},
		"a custom type":   {mutator(func(s *store) { annotate(s) }), pod, annotated},
		"metadata":        {mutator(func(m *metav1.PartialObjectMetadata) { annotate(m) }), pod, annotated},
		"unstructured":    {mutator(func(u *unstructured.Unstructured) { annotate(u) }), pod, annotated},
		"a key to escape": {
			mutator(func(p *corev1.Pod) { annotate(p) }), `{"metadata": {"annotations": {"~": ""}}}`,
			`[{"op":"add","path":"/metadata/annotations/a~1b~0c","value":"d"},{"op":"remove","path":"/metadata/annotations/~0"}]`,
		},
		"null in a map": {
			mutator(func(m *map[string]any) { (*m)["a"] = nil }), pod, `[{"op":"add","path":"/a","value":null}]`,
		},
		"a large integer": {
			mutator(func(m *map[string]any) { (*m)["n"] = (*m)["n"].(int64) + 1 }), `{"n": 9007199254740992}`,
			`[{"op":"add","path":"/n","value":9007199254740993}]`,
		},
		"no zeros in a new parent": {
			mutator(func(s *store) { s.Spec.Size = math.MaxInt64 }), `{"spec": null}`,
			`[{"op":"add","path":"/spec","value":{"size":9223372036854775807}}]`,
		},
		"a struct that stops being zero": {
			mutator(func(s *store) { s.Spec.Size = 1 }), `{"spec": {"future": 1}}`, `[{"op":"add","path":"/spec/size","value":1}]`,
		},
		"a struct that becomes zero": {
			mutator(func(s *store) { s.Spec.Size = 0 }), `{"spec": {"size": 1, "future": 1}}`, `[{"op":"add","path":"/spec/size","value":0}]`,
		},
		"a pointer and a list that become nil": {
			mutator(func(s *store) { s.Spec = storeSpec{Size: 1} }), `{"spec": {"size": 1, "shelves": [{}], "backup": {"future": 1}}}`,
			`[{"op":"remove","path":"/spec/backup"},{"op":"remove","path":"/spec/shelves"}]`,
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, test.patch, patchFor(t, test.review, test.object)) })
	}
}

// Each item of before gets its position, from 1, in a field that the type lacks.
func TestUnknownFieldsStayWithTheirItem(t *testing.T) {
	for name, test := range map[string]struct {
		before, after []shelf
		marks         []int
	}{
		"moved and edited":           {[]shelf{{"a", "x", 1}, {"b", "y", 2}}, []shelf{{"b", "x", 1}, {"a", "y", 2}}, []int{2, 1}},
		"replaced":                   {[]shelf{{"a", "x", 1}}, []shelf{{"b", "y", 1}}, []int{0}},
		"replaced, with only a name": {[]shelf{{Name: "a"}}, []shelf{{Name: "b"}}, []int{0}},
		"renamed":                    {[]shelf{{"a", "x", 0}, {"b", "x", 0}}, []shelf{{"c", "x", 0}, {"b", "x", 0}}, []int{1, 2}},
		"renamed beside a new one":   {[]shelf{{"a", "x", 1}}, []shelf{{"n", "y", 2}, {"c", "x", 1}}, []int{0, 1}},
		"given a name and moved":     {[]shelf{{"", "x", 1}, {"b", "y", 2}}, []shelf{{"b", "y", 2}, {"a", "x", 1}}, []int{2, 1}},
		"removed, and its like added": {
			[]shelf{{"a", "x", 1}, {"b", "y", 2}}, []shelf{{"b", "y", 2}, {"c", "x", 1}}, []int{2, 0},
		},
		"one name twice":           {[]shelf{{"a", "x", 0}, {"a", "y", 0}}, []shelf{{"a", "y", 1}, {"a", "x", 1}}, []int{2, 1}},
		"no names, moved":          {[]shelf{{"", "x", 1}, {"", "y", 2}}, []shelf{{"", "y", 3}, {"", "z", 4}, {"", "x", 5}}, []int{2, 0, 1}},
		"the only field rewritten": {[]shelf{{Goods: "x"}, {Goods: "y"}}, []shelf{{Goods: "xx"}, {Goods: "yy"}}, []int{1, 2}},
		"the first twin edited":    {[]shelf{{Row: 1}, {Row: 1}}, []shelf{{Row: 2}, {Row: 1}}, []int{1, 2}},
		"the first twin removed":   {[]shelf{{Row: 1}, {Row: 2}, {Row: 1}}, []shelf{{Row: 2}, {Row: 1}}, []int{2, 3}},
		"copied":                   {[]shelf{{"a", "x", 1}}, []shelf{{"b", "x", 1}, {"a", "x", 1}, {"a", "x", 1}}, []int{0, 1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			type marked struct {
				shelf
				Mark int `json:"mark"`
			}
			var object struct {
				Spec struct {
					Shelves []marked `json:"shelves"`
				} `json:"spec"`
			}
			for i, s := range test.before {
				object.Spec.Shelves = append(object.Spec.Shelves, marked{s, i + 1})
			}
			raw := encode(t, object)
			object.Spec.Shelves = nil
			for i, s := range test.after {
				object.Spec.Shelves = append(object.Spec.Shelves, marked{s, test.marks[i]})
			}
			want := object.Spec.Shelves
			object.Spec.Shelves = nil
			result := patched(t, mutator(func(s *store) { s.Spec.Shelves = test.after }), raw)
			require.NoError(t, json.Unmarshal([]byte(result), &object))
			require.Equal(t, want, object.Spec.Shelves)
		})
	}
}

func encode(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestMutateSeesEmbeddedFields(t *testing.T) {
	type rack struct {
		Shelf shelf             `json:",embed"`
		Other map[string]string `json:",embed"`
	}
	review := mutator(func(r *rack) {
		r.Shelf.Row++
		r.Other["colour"] += "ish"
	})
	require.JSONEq(t, `{"row": 2, "colour": "greenish"}`, patched(t, review, `{"row": 1, "colour": "green"}`))
}

func TestOnlyAStatusErrorDenies(t *testing.T) {
	denial := apierrors.NewBadRequest("no")
	var result error
	mutate := admission.Mutate(func(_ context.Context, _ *admissionv1.AdmissionRequest, pod *corev1.Pod) error {
		pod.Name = "changed"
		return result
	})
	validate := admission.Validate(func(context.Context, *admissionv1.AdmissionRequest, *corev1.Pod, *corev1.Pod) ([]string, error) {
		return []string{"careful"}, result
	})

	result = fmt.Errorf("wrapped: %w", denial)
	response, err := mutate(t.Context(), creation("", "{}"))
	require.NoError(t, err)
	require.Equal(t, &admissionv1.AdmissionResponse{Result: &denial.ErrStatus}, response)
	response, err = validate(t.Context(), creation("", "{}"))
	require.NoError(t, err)
	require.Equal(t, &admissionv1.AdmissionResponse{Result: &denial.ErrStatus, Warnings: []string{"careful"}}, response)

	result = errors.New("boom")
	for _, review := range []admission.ReviewFunc{mutate, validate} {
		_, err = review(t.Context(), creation("", "{}"))
		require.ErrorIs(t, err, result)
	}
}

func TestEachOperationHasItsObjects(t *testing.T) {
	type object struct {
		Name string `json:"name"`
	}
	validate := admission.Validate(func(_ context.Context, _ *admissionv1.AdmissionRequest, old, obj *object) ([]string, error) {
		return []string{fmt.Sprint(old, obj)}, nil
	})
	old := runtime.RawExtension{Raw: []byte(`{"name": "old"}`)}
	updated := runtime.RawExtension{Raw: []byte(`{"name": "new"}`)}
	for _, test := range []struct {
		request admissionv1.AdmissionRequest
		want    string
	}{
		{admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: updated}, "<nil> &{new}"},
		{admissionv1.AdmissionRequest{Operation: admissionv1.Connect, Object: updated}, "<nil> &{new}"},
		{admissionv1.AdmissionRequest{Operation: admissionv1.Update, OldObject: old, Object: updated}, "&{old} &{new}"},
		{admissionv1.AdmissionRequest{Operation: admissionv1.Delete, OldObject: old}, "&{old} <nil>"},
	} {
		response, err := validate(t.Context(), &test.request)
		require.NoError(t, err)
		require.Equal(t, &admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{test.want}}, response)

		response, err = mutator(func(o *object) { o.Name = "changed" })(t.Context(), &test.request)
		require.NoError(t, err)
		require.True(t, response.Allowed)
		require.Equal(t, test.request.Operation == admissionv1.Delete, response.Patch == nil)
	}
	_, err := validate(t.Context(), creation("", ""))
	require.ErrorContains(t, err, "lacks the object")
}

func denier[T any]() admission.ReviewFunc {
	return admission.Validate(func(context.Context, *admissionv1.AdmissionRequest, *T, *T) ([]string, error) {
		return nil, apierrors.NewBadRequest("called")
	})
}

func TestAnotherKindIsNotDecodedAsT(t *testing.T) {
	request := func(operation admissionv1.Operation, subresource, kind string) *admissionv1.AdmissionRequest {
		r := creation("", `{"kind": "`+kind+`"}`)
		r.Operation = operation
		r.OldObject = r.Object
		r.SubResource = subresource
		r.Kind = metav1.GroupVersionKind{Version: "v1", Kind: kind}
		return r
	}
	exec := request(admissionv1.Connect, "exec", "PodExecOptions")
	binding := request(admissionv1.Create, "binding", "Binding")
	for name, test := range map[string]struct {
		review  admission.ReviewFunc
		request *admissionv1.AdmissionRequest
		called  bool
	}{
		"a Pod's status":          {denier[corev1.Pod](), request(admissionv1.Update, "status", "Pod"), true},
		"a Binding as a Pod":      {denier[corev1.Pod](), binding, false},
		"a Binding as itself":     {denier[corev1.Binding](), binding, true},
		"a Binding as metadata":   {denier[metav1.PartialObjectMetadata](), binding, true},
		"exec as a Pod":           {denier[corev1.Pod](), exec, false},
		"exec as its options":     {denier[corev1.PodExecOptions](), exec, true},
		"exec as unstructured":    {denier[unstructured.Unstructured](), exec, true},
		"a custom type's status":  {denier[store](), request(admissionv1.Update, "status", "Store"), true},
		"a Scale as a custom one": {denier[store](), request(admissionv1.Update, "scale", "Scale"), false},
	} {
		response, err := test.review(t.Context(), test.request)
		require.NoError(t, err, name)
		require.Equal(t, test.called, !response.Allowed, name)
	}
	_, err := denier[corev1.Pod]()(t.Context(), request(admissionv1.Create, "", "Secret"))
	require.ErrorContains(t, err, "Kind=Secret, but its handler takes *v1.Pod")

	eviction := request(admissionv1.Create, "eviction", "Eviction")
	eviction.Kind.Group = "policy"
	_, err = denier[policyv1beta1.Eviction]()(t.Context(), eviction)
	require.ErrorContains(t, err, "but its handler takes *v1beta1.Eviction", "another version must not pass unreviewed")
}

func TestErrorsQuoteNoValue(t *testing.T) {
	const secret = "31415926535"
	for want, test := range map[string]struct {
		review admission.ReviewFunc
		object string
	}{
		"*unstructured.Unstructured":        {denier[unstructured.Unstructured](), `{"data": {"pin": "` + secret + `"}}`},
		"*v1.Secret":                        {denier[corev1.Secret](), `{"metadata": {"creationTimestamp": "` + secret + `"}}`},
		`spec.priority" does not fit int32`: {mutator(func(*corev1.Pod) {}), `{"spec": {"priority": ` + secret + `}}`},
		"encode the mutated object":         {mutator(func(m *map[string]any) { (*m)["pin"] = json.Number(secret + "x") }), `{}`},
		"make a patch":                      {mutator(func(m *map[string]any) { *m = nil }), `{"pin": ` + secret + `}`},
	} {
		_, err := test.review(t.Context(), creation("", test.object))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), secret)
	}
}
