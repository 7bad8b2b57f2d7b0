package apply

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	hashPrefix = "applied.kubekeep/"
	// maxBodyBytes is kube-apiserver's own limit on a request.
	maxBodyBytes = 3 << 20
)

// Ref identifies an object. Namespace is empty if it has none, or if only the
// client knows it.
type Ref struct {
	GVK       schema.GroupVersionKind
	Namespace string
	Name      string
}

func (r Ref) String() string { return kinds.Describe(r.GVK.Kind, r.Namespace, r.Name) }

func (r Ref) isSecret() bool { return r.GVK.GroupKind() == kinds.Secret }

// Owner is a field manager, with the annotation that holds the hash of its body.
type Owner struct{ name, hashKey string }

// Stamped reports whether live has the annotation that holds the owner's digest.
func (o Owner) Stamped(live Object) bool { return live.GetAnnotations()[o.hashKey] != "" }

// NewOwner returns the owner of that name.
func NewOwner(name string) Owner { return Owner{name, hashPrefix + labels.Value(name)} }

// Body is what one owner asks of one object. It never changes once prepared, and
// shares memory with the desired object.
type Body struct {
	Ref
	Owner string

	// content lacks the fields of Ref, which no manager owns.
	content    map[string]any
	shape      *tree.Type
	hash       string
	hashKey    string
	initial    []tree.Path
	controller *metav1.OwnerReference
	// sealing is awaited after the first read, if Options.HashAside is set.
	sealing sync.WaitGroup
}

// Prepare checks desired and builds its body, without any request.
func Prepare(ref Ref, owner Owner, desired Object, opts *Options) (*Body, error) {
	content, err := tree.Borrowed(desired, kinds.BuiltIn(ref.GVK))
	if err != nil {
		return nil, err
	}
	b := &Body{Ref: ref, Owner: owner.name, content: content, shape: shapeOf(desired, ref.GVK), hashKey: owner.hashKey}
	if _, untyped := desired.(runtime.Unstructured); untyped {
		if err := CheckTypes(ref.GVK, content); err != nil {
			return nil, err
		}
	}
	strip(content)
	metadata := tree.EnsureMap(content, "metadata")
	delete(metadata, "name")
	delete(metadata, "namespace")
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return tree.IsEmpty(value) })
	for key, value := range opts.Labels {
		tree.EnsureMap(metadata, "labels")[key] = value
	}
	b.normaliseKind()
	if err := errors.Join(b.setController(opts), b.markInitial(opts.Initial)); err != nil {
		return nil, err
	}
	if opts.HashAside && b.Large() {
		b.sealing.Go(b.seal)
	} else {
		b.seal()
	}
	return b, nil
}

// Large reports whether hashing or reading the object costs about as much as a request.
func (b *Body) Large() bool { return tree.TextBytes(b.content) > 64<<10 }

func (b *Body) seal() {
	b.hash = tree.Hash(b.content)
	metadata := tree.Map(b.content["metadata"])
	// A digest of a Secret would let whoever sees its metadata guess its values.
	if !b.isSecret() {
		tree.EnsureMap(metadata, "annotations")[b.hashKey] = b.hash
	} else if len(metadata) == 0 {
		delete(b.content, "metadata")
	}
}

// strip also removes the kind, which typed clients do not always fill in.
func strip(content map[string]any) {
	delete(content, "apiVersion")
	delete(content, "kind")
	StripBookkeeping(content)
}

// StripBookkeeping removes the annotations that tools and controllers keep
// about an object. A copy of a live object carries them, and kubectl's repeats
// a Secret's values.
func StripBookkeeping(content map[string]any) {
	metadata := tree.Map(content["metadata"])
	annotations := tree.Map(metadata["annotations"])
	maps.DeleteFunc(annotations, func(key string, _ any) bool {
		return strings.HasPrefix(key, hashPrefix) || key == corev1.LastAppliedConfigAnnotation ||
			key == "deployment.kubernetes.io/revision" || key == "deprecated.daemonset.template.generation"
	})
	if len(annotations) == 0 {
		delete(metadata, "annotations")
	}
}

func shapeOf(desired Object, gvk schema.GroupVersionKind) *tree.Type {
	if _, untyped := desired.(runtime.Unstructured); !untyped {
		return tree.TypeOf(desired)
	}
	return builtInShape(gvk)
}

func builtInShape(gvk schema.GroupVersionKind) *tree.Type {
	if kinds.BuiltIn(gvk) {
		if typed, err := scheme.Scheme.New(gvk); err == nil {
			return tree.TypeOf(typed)
		}
	}
	return nil
}

// Aggregates reports whether the body is a ClusterRole whose rules a controller sets.
func (b *Body) Aggregates() bool {
	return b.GVK.GroupKind() == kinds.ClusterRole && b.content["aggregationRule"] != nil
}

// normaliseKind rewrites what the server would store differently, since such a
// body would never match its live object.
func (b *Body) normaliseKind() {
	switch gk := b.GVK.GroupKind(); {
	case gk == kinds.Secret && b.content["stringData"] != nil:
		b.unshare("data")
		for key, value := range tree.Map(b.content["stringData"]) {
			text, _ := value.(string)
			tree.EnsureMap(b.content, "data")[key] = []byte(text)
		}
		delete(b.content, "stringData")
	case b.Aggregates():
		delete(b.content, "rules")
	case gk.Group == kinds.RBACGroup:
		if roleRef := tree.Map(b.content["roleRef"]); roleRef["apiGroup"] == "" {
			delete(b.unshare("roleRef"), "apiGroup")
		}
	case gk == kinds.StatefulSet:
		for _, claim := range tree.List(b.unshare("spec")["volumeClaimTemplates"]) {
			delete(tree.Map(claim), "status")
		}
	}
}

// unshare returns a top-level field of the body as a map that may be changed.
func (b *Body) unshare(field string) map[string]any {
	if value, ok := b.content[field]; ok {
		b.content[field] = tree.Clone(value)
	}
	return tree.Map(b.content[field])
}

// encode returns content as a whole object, with any further metadata.
func (b *Body) encode(content map[string]any, extra map[string]string) ([]byte, error) {
	object, metadata := maps.Clone(content), map[string]any{}
	maps.Copy(metadata, tree.Map(content["metadata"]))
	object["apiVersion"], object["kind"] = b.GVK.ToAPIVersionAndKind()
	object["metadata"], metadata["name"] = metadata, b.Name
	if b.Namespace != "" {
		metadata["namespace"] = b.Namespace
	}
	for key, value := range extra {
		metadata[key] = value
	}
	data, err := tree.Encode(object)
	if err == nil && len(data) > maxBodyBytes {
		err = tooLarge(len(data))
	}
	return data, err
}

func tooLarge(size int) error {
	return fmt.Errorf("the object is at least %d bytes of JSON; the limit is %d", size, maxBodyBytes)
}
