// Package quirks is the one table of what Kubernetes does to each kind beyond what
// its schema says. It follows the server's defaulting, strategy and validation code.
// No other package of the engine has a rule that goes by a field's name.
//
// A path here has dots between its names. "*" stands for each item of a list.
package quirks

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// Kind is what is special about one kind. The zero value is a kind with nothing special.
type Kind struct {
	// rewrite puts a body into the form in which the server stores it.
	rewrite func(content map[string]any)
	// blanks are fields in which an empty value asks the cluster to choose.
	blanks []string
	// ignored are fields that the server does not store.
	ignored []string
	// certificates are fields that hold a placeholder until a CA is injected.
	certificates []string
	// unexport removes what the server generated for the object that a body was copied from.
	unexport func(content map[string]any)
	// completed names the maps to which the server adds keys.
	completed []string
	// omitted names the fields that the server leaves out when they are empty, for
	// a kind whose Go type client-go lacks.
	omitted []string

	// Folded gives, for a top-level map that the server does not store, the one that gets its keys.
	Folded map[string]string
	// Derived are fields that the server computes from others only while they are absent.
	Derived []Derived
	// Sticky are fields that the server keeps when a body drops them.
	Sticky []Sticky
	// Exclusive are fields whose values no two objects may share.
	Exclusive []string
	// SharedSelectors are label selectors to which managed clusters add expressions.
	SharedSelectors []string
	// AdoptsPodsBy are the fields that must stay the same for a replacement to take
	// over the running Pods.
	AdoptsPodsBy []string

	drops *dropRule
}

// Derived is a field that would keep its old value when its source changes.
type Derived struct {
	// In is the path of the struct that has both fields.
	In            string
	Field, Source string
	// Stale reports whether the source's new value, nil if dropped, calls for another
	// than the one that the field has.
	Stale func(source, field any) bool
	// Alias means that the field is only another name for its source, so that nobody
	// can have chosen it.
	Alias bool
}

// Sticky is a field that keeps Value, or with none any value, when a body drops it.
type Sticky struct {
	Path  string
	Value any
	// Default is what a new object would get. If it is nil, the field can neither lose
	// Value nor gain it. The server itself misses the first, and may crash on the second.
	Default any
	// Unless reports whether the server clears the field for this body after all.
	Unless func(content map[string]any) bool
	// Implied, if set, reports whether the server chose the value for a body like this.
	Implied func(content map[string]any) bool
}

// Of returns the entry of a kind, which must not be changed.
func Of(gk schema.GroupKind) *Kind {
	if kind := table()[gk]; kind != nil {
		return kind
	}
	return &Kind{}
}

// Rewrite changes a body, whose top level must be its own, into the form that the
// server stores. Digests are taken after it, so what it does must never change.
func (k *Kind) Rewrite(content map[string]any) {
	if k.rewrite != nil {
		k.rewrite(content)
	}
}

// Clean returns a body without what it leaves to the cluster. It shares with
// content whatever it does not change.
func (k *Kind) Clean(content map[string]any) map[string]any {
	cleaned, _ := k.drops.apply(content)
	content = tree.Map(cleaned)
	if k.unexport != nil {
		content = maps.Clone(content)
		k.unexport(content)
	}
	return content
}

// Completes reports whether the server adds keys to the map of this name.
func (k *Kind) Completes(name string) bool { return slices.Contains(k.completed, name) }

// Omits reports whether the server leaves out the field of this name if it has this value.
func (k *Kind) Omits(name string, value any) bool {
	return slices.Contains(k.omitted, name) && tree.IsEmpty(value)
}
