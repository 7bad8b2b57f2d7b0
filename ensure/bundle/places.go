package bundle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// scope is a place, whatever version it is read in.
type scope struct {
	kind      schema.GroupKind
	namespace string
}

func scopeOf(at resource.Place) scope { return scope{at.GroupKind(), at.Namespace} }

// places holds where a bundle may have members.
type places map[scope]resource.Place

func placesOf(members []*member) places {
	p := places{}
	for _, m := range members {
		p[scopeOf(m.place)] = m.place
	}
	return p
}

// with returns the places of both, in more's version where they differ.
func (p places) with(more places) places {
	both := make(places, len(p)+len(more))
	maps.Copy(both, p)
	maps.Copy(both, more)
	return both
}

// without returns the places that are not in fewer.
func (p places) without(fewer places) places {
	return p.where(func(at resource.Place) bool {
		_, dropped := fewer[scopeOf(at)]
		return !dropped
	})
}

func (p places) where(keep func(resource.Place) bool) places {
	some := places{}
	for s, at := range p {
		if keep(at) {
			some[s] = at
		}
	}
	return some
}

func (p places) sorted() []resource.Place {
	return slices.SortedFunc(maps.Values(p), func(a, b resource.Place) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace))
	})
}

// String gives a line "apiVersion Kind plural [namespace]" for each place.
func (p places) String() string {
	var text strings.Builder
	for _, at := range p.sorted() {
		text.WriteString(strings.TrimSpace(fmt.Sprintln(at.GroupVersion(), at.Kind, at.Plural, at.Namespace)) + "\n")
	}
	return text.String()
}

func parsePlaces(text string) (places, error) {
	p := places{}
	for line := range strings.Lines(text) {
		words := append(strings.Fields(line), "")
		if len(words) != 4 && len(words) != 5 {
			return nil, fmt.Errorf("its line %q is damaged", line)
		}
		at := resource.Place{GroupVersionKind: schema.FromAPIVersionAndKind(words[0], words[1]), Plural: words[2], Namespace: words[3]}
		p[scopeOf(at)] = at
	}
	return p, nil
}

// crdOf returns the CRD that would define a place's kind.
func crdOf(at resource.Place) identity {
	return identity{kind: kinds.CRD, name: at.Plural + "." + at.Group}
}

// builtInPlace returns the place of a built-in kind that is served as v1.
func builtInPlace(kind schema.GroupKind, namespace string) resource.Place {
	return resource.PlaceOf(kinds.Mapping(kind.WithVersion("v1")), namespace)
}
