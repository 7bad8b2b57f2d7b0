package apply

import (
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/labels"
)

// maxBodyBytes is kube-apiserver's own limit on a request.
const maxBodyBytes = 3 << 20

// Owner is a field manager, with the annotation that holds the digest of its body.
type Owner struct {
	name, digestKey string
	// labels are added to each of its bodies.
	labels map[string]string
}

// NewOwner returns the owner of that name, whose objects all get these labels.
func NewOwner(name string, set map[string]string) Owner {
	return Owner{name, object.DigestPrefix + labels.Value(name), set}
}

// Stamped reports whether live has the annotation that holds the owner's digest.
func (o Owner) Stamped(live object.Object) bool { return live.GetAnnotations()[o.digestKey] != "" }

// Body is what one owner asks of one object. It never changes once prepared, and
// shares memory with the desired object.
type Body struct {
	Ref   object.Ref
	owner Owner

	// content lacks the fields of Ref, which no manager owns.
	content    map[string]any
	shape      *tree.Type
	quirks     *quirks.Kind
	digest     string
	initial    []tree.Path
	controller *metav1.OwnerReference
	// nullTimestamps were removed from content.
	nullTimestamps []tree.Path
	// restDigest is the digest without the status, if there is one.
	restDigest string
	// isPart marks the status or the rest of a body in two parts.
	isPart bool
}

// Annotation is one that a body gets besides its own.
type Annotation struct {
	Key, Value string
	// OnPods puts it into a workload's pod template.
	OnPods bool
}

// Prepare checks desired and builds its body, without any request.
func Prepare(ref object.Ref, owner Owner, desired object.Object, settings *option.Settings, more ...Annotation) (*Body, error) {
	if settings.Invalid != nil {
		return nil, settings.Invalid
	}
	b := &Body{Ref: ref, owner: owner, shape: tree.TypeOf(desired), quirks: quirks.Of(ref.GVK.GroupKind())}
	if err := b.convert(desired); err != nil {
		return nil, err
	}
	b.quirks.Rewrite(b.content)
	for _, annotation := range more {
		b.annotate(annotation)
	}
	if err := errors.Join(b.setController(settings), b.markInitial(settings.Initial)); err != nil {
		return nil, err
	}
	// Digests are stored, so they must not depend on what the table goes on to drop.
	b.digest = tree.Hash(b.content)
	if b.content["status"] != nil {
		b.restDigest = tree.Hash(withoutStatus(b.content))
	}
	if kinds.BuiltIn(ref.GVK) {
		b.content = b.quirks.Clean(b.content)
	} else {
		b.content, b.nullTimestamps = quirks.CleanCustom(b.content)
	}
	// A digest of a Secret would let whoever sees its metadata guess its values.
	metadata := tree.Map(b.content["metadata"])
	if !ref.IsSecret() {
		tree.EnsureMap(metadata, "annotations")[owner.digestKey] = b.digest
	} else if len(metadata) == 0 {
		delete(b.content, "metadata")
	}
	return b, nil
}

func (b *Body) annotate(annotation Annotation) {
	holder := b.content
	if annotation.OnPods {
		b.content["spec"] = tree.Clone(b.content["spec"])
		holder = tree.EnsureMap(tree.EnsureMap(b.content, "spec"), "template")
	}
	tree.EnsureMap(tree.EnsureMap(holder, "metadata"), "annotations")[annotation.Key] = annotation.Value
}

func (b *Body) convert(desired object.Object) (err error) {
	builtIn := kinds.BuiltIn(b.Ref.GVK)
	if b.content, err = tree.Borrowed(desired, builtIn); err != nil {
		return err
	}
	if _, untyped := desired.(runtime.Unstructured); untyped {
		b.shape = object.BuiltInShape(b.Ref.GVK)
		if err := object.CheckTypes(b.Ref.GVK, b.content); err != nil {
			return err
		}
	}
	// The status of a copy of a live object is its controller's, unless the owner set it.
	if !builtIn && (desired.GetUID() == "" || b.ownsStatus(desired)) {
		status, err := tree.DesiredStatus(desired)
		if err != nil {
			return err
		}
		if status != nil {
			b.content["status"] = status
		}
	}
	object.Strip(b.content)
	metadata := tree.EnsureMap(b.content, "metadata")
	delete(metadata, "name")
	delete(metadata, "namespace")
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return tree.IsEmpty(value) })
	for key, value := range b.owner.labels {
		tree.EnsureMap(metadata, "labels")[key] = value
	}
	return nil
}

// owned returns what the owner applied to live, or false if that cannot be compared
// with the body.
func (b *Body) owned(live object.Object) (match.FieldSet, bool) {
	return match.Owned(live, b.owner.name, b.Ref.GVK.GroupVersion().String())
}

func (b *Body) ownsStatus(live object.Object) bool {
	if kinds.BuiltIn(b.Ref.GVK) {
		return false
	}
	return slices.ContainsFunc([]Owner{b.owner, b.owner.ofStatus()}, func(owner Owner) bool {
		owned, _ := match.Owned(live, owner.name, b.Ref.GVK.GroupVersion().String())
		_, ownsStatus := owned.Field("status")
		return ownsStatus
	})
}

// ReferencedConfig returns the ConfigMaps and Secrets that a workload's Pods read.
func (b *Body) ReferencedConfig() []quirks.ConfigRef {
	template := tree.Map(tree.Map(b.content["spec"])["template"])
	return quirks.ReferencedConfig(tree.Map(template["spec"]))
}

// whole returns content as a whole object, with any further metadata.
func (b *Body) whole(content map[string]any, extra map[string]string) map[string]any {
	metadata := map[string]any{"name": b.Ref.Name}
	maps.Copy(metadata, tree.Map(content["metadata"]))
	if b.Ref.Namespace != "" {
		metadata["namespace"] = b.Ref.Namespace
	}
	for key, value := range extra {
		metadata[key] = value
	}
	whole := maps.Clone(content)
	whole["apiVersion"] = b.Ref.GVK.GroupVersion().String()
	whole["kind"] = b.Ref.GVK.Kind
	whole["metadata"] = metadata
	return whole
}

func (b *Body) encode(content map[string]any, extra map[string]string) ([]byte, error) {
	data, err := tree.Encode(b.whole(content, extra))
	if err == nil && len(data) > maxBodyBytes {
		err = tooLarge(len(data))
	}
	return data, err
}

// asObject returns content as the server would receive it.
func (b *Body) asObject(content map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: tree.CloneAsJSON(b.whole(content, nil))}
}
