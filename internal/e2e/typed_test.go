package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func typedAs[T ensure.Object](s *subject, text string) T {
	u := s.parse(text)
	typed, err := object.As[T](u, u.GroupVersionKind())
	require.NoError(s.t, err)
	return typed
}

func TestATypedWorkloadGetsOneNewTemplate(t *testing.T) {
	s := newSubject(t)
	first := typedAs[*appsv1.Deployment](s, deployment("", "securityContext: {runAsUser: 1}, env: [{name: A}, {name: B}]"))
	second := typedAs[*appsv1.Deployment](s, deployment("", "image: 'a:2', securityContext: {}, env: [{name: C}, {name: B}], resources: {limits: {cpu: 1}}"))
	created := contract.Must(t, s.Deployments(), first, ensure.Created).Object
	watcher, err := s.Client.AppsV1().Deployments(s.Namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: created.ResourceVersion})
	require.NoError(t, err)
	defer watcher.Stop()

	preview := contract.Must(t, s.Deployments(), second, ensure.Updated, ensure.DryRun()).Object
	updated := contract.Must(t, s.Deployments(), second, ensure.Updated).Object
	require.Equal(t, preview.Spec, updated.Spec)
	templates := sets.New[string]()
	for event := range watcher.ResultChan() {
		version := event.Object.(*appsv1.Deployment)
		templates.Insert(version.Spec.Template.String())
		if version.ResourceVersion == updated.ResourceVersion {
			break
		}
	}
	require.Equal(t, 1, templates.Len())
}

// olderThing lacks each field named extra, and shows structs that the server does not have.
type olderThing struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Rules  *map[string]string `json:"rules,omitempty"`
		Parts  []olderPart        `json:"parts,omitempty"`
		Gained olderLimits        `json:"gained,omitempty"`
		Lost   olderLimits        `json:"lost,omitempty"`
		Shared olderLimits        `json:"shared,omitempty"`
	} `json:"spec"`
}

type olderPart struct {
	Name string `json:"name"`
	Size int    `json:"size,omitempty"`
}

type olderLimits struct {
	Most  int      `json:"most,omitempty"`
	Inner struct{} `json:"inner,omitempty"`
}

func (o *olderThing) DeepCopyObject() runtime.Object {
	return &olderThing{o.TypeMeta, *o.DeepCopy(), o.Spec}
}

func TestATypedChangeKeepsWhatItsGoTypeLacks(t *testing.T) {
	const limits = "{type: object, properties: {most: {type: integer}, extra: {type: integer}, inner: {type: object}}}"
	s := newSubject(t)
	s.defineSpec(`properties: {extra: {type: integer}, rules: {type: object, additionalProperties: {type: string}},
		gained: ` + limits + `, lost: ` + limits + `, shared: ` + limits + `,
		parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
			items: {type: object, required: [name], properties: {name: {type: string}, size: {type: integer}, extra: {type: integer}}}}}`)
	put := func(spec string, want ensure.Action) {
		resource := resourceFor(t, s.Dynamic, s.parse(thing("")), s.Namespace)
		contract.Must(t, ensure.Typed[*olderThing](resource, nil), typedAs[*olderThing](s, thing("spec: "+spec)), want)
	}
	put("{rules: {a: b}, lost: {most: 1}, shared: {most: 1}, parts: [{name: a}, {name: b}, {name: c, size: 1}]}", ensure.Created)
	s.edit("{op: add, path: /spec/extra, value: 1}; {op: add, path: /spec/shared/extra, value: 2}; " +
		"{op: add, path: /spec/parts/1/extra, value: 3}; {op: add, path: /spec/parts/2/extra, value: 4}")
	before := s.live().GetGeneration()

	put("{rules: {}, gained: {most: 2}, parts: [{name: c, size: 2}, {name: d}, {name: b}]}", ensure.Updated)
	require.JSONEq(t, `{"extra": 1, "rules": {}, "gained": {"most": 2}, "shared": {"extra": 2},
		"parts": [{"name": "c", "size": 2, "extra": 4}, {"name": "d"}, {"name": "b", "extra": 3}]}`, s.value("spec"))
	require.Equal(t, before+1, s.live().GetGeneration())
}
