package bundle

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/labels"
)

// The ApplySet keys of KEP-3659.
const (
	idLabel              = "applyset.kubernetes.io/id"
	memberLabel          = childset.Label
	toolingAnnotation    = "applyset.kubernetes.io/tooling"
	kindsAnnotation      = "applyset.kubernetes.io/contains-group-kinds"
	namespacesAnnotation = "applyset.kubernetes.io/additional-namespaces"
)

// parentPrefix leaves the bundle's own name free for one of its ConfigMaps.
const parentPrefix = "kubekeep."

// ID names a bundle. Its parent is the ConfigMap kubekeep.<Name> in Namespace,
// which is also where namespaced objects go if they name no namespace.
type ID struct {
	Namespace string
	// Name is a DNS subdomain of at most 244 characters.
	Name string
}

// String gives the form namespace/name.
func (id ID) String() string { return id.Namespace + "/" + id.Name }

// Selector selects the bundle's members, as for a keeper. It also selects
// children that inherited their labels.
func (id ID) Selector() labels.Selector {
	selector, _ := labels.SelectorFor(labels.Set{memberLabel: id.applySet()}) // valid by construction
	return selector
}

func (id ID) validate() error {
	if problems := validation.IsDNS1123Label(id.Namespace); len(problems) > 0 {
		return fmt.Errorf("invalid ID.Namespace: %s", problems[0])
	}
	if problems := validation.IsDNS1123Subdomain(id.parentName()); len(problems) > 0 {
		return fmt.Errorf("invalid ID.Name: %s", problems[0])
	}
	return nil
}

func (id ID) parentName() string { return parentPrefix + id.Name }

// idOf returns the ID that would have this parent.
func idOf(parent object.Object) ID {
	return ID{parent.GetNamespace(), strings.TrimPrefix(parent.GetName(), parentPrefix)}
}

func (id ID) manager() string { return labels.Value(parentPrefix + id.Namespace + "." + id.Name) }

// home is the bundle's own namespace, as an object.
func (id ID) home() identity { return identity{kind: kinds.Namespace, name: id.Namespace} }

func (id ID) parent() identity { return identity{kinds.ConfigMap, id.Namespace, id.parentName()} }

func (id ID) applySet() string {
	return childset.SetOf(kinds.ConfigMap, id.Namespace, id.parentName())
}
