package apply

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// expressionsNoted is the note which says that the stamp has one for each of the
// owner's own expressions.
const expressionsNoted = "x"

// shareSelectors keeps the expressions that others have added to a shared selector.
// Managed clusters put theirs back, and the selector can only be applied whole.
func (d *draft) shareSelectors(noted sets.Set[string]) {
	for _, pattern := range d.body.quirks.SharedSelectors {
		for _, path := range quirks.Expand(d.content, pattern) {
			d.note(noteOn(path.String())) // whoever edits the selector takes it over, and managedFields no longer say
			for _, expression := range d.expressionsAt(d.content, path) {
				d.note(expressionsNoted)
				d.note(noteOnExpression(path, expression))
			}
		}
		for _, path := range quirks.Expand(d.observed, pattern) {
			d.shareSelector(path, noted)
		}
	}
}

func noteOnExpression(path tree.Path, expression any) string {
	fields := tree.Map(expression)
	return noteOn(path.String(), fields["key"], fields["operator"], tree.List(fields["values"]))
}

// expressionsAt returns those of a selector that are of the sort that others add.
func (d *draft) expressionsAt(content map[string]any, path tree.Path) []any {
	selector, _ := path.Get(content)
	expressions := slices.Clone(tree.List(tree.Map(selector)["matchExpressions"]))
	return slices.DeleteFunc(expressions, func(expression any) bool { return !quirks.IsForeignExpression(expression) })
}

// hasLike reports whether the body has an expression with the same key and operator.
func (d *draft) hasLike(path tree.Path, expression any) bool {
	return slices.ContainsFunc(d.expressionsAt(d.content, path), func(own any) bool {
		return tree.Map(own)["key"] == tree.Map(expression)["key"] && tree.Map(own)["operator"] == tree.Map(expression)["operator"]
	})
}

func (d *draft) shareSelector(path tree.Path, noted sets.Set[string]) {
	holder, _ := path[:len(path)-1].Get(d.content)
	wanted, given := path.Get(d.content)
	if _, isInitial := wanted.(match.Initial); holder == nil || isInitial {
		return
	}
	entries := d.inherited
	if entries == nil {
		entries = d.live.GetManagedFields()
	}
	ownsSelector := object.Owns(entries, managedPath(path), object.By(d.body.owner.name))
	// With no notes, what the owner last wrote itself is its own to drop, as is what it
	// now gives other values.
	unnoted := !noted.Has(expressionsNoted) && !d.sameBody
	theirs := slices.DeleteFunc(d.expressionsAt(d.observed, path), func(expression any) bool {
		note := noteOnExpression(path, expression)
		return noted.Has(note) || d.notes.Has(note) || (unnoted && (ownsSelector || d.hasLike(path, expression)))
	})
	dropsTakenOver := !given && !ownsSelector && !d.sameBody && noted.Has(noteOn(path.String()))
	if !dropsTakenOver && (len(theirs) == 0 || (!given && !ownsSelector)) {
		return
	}
	d.note(expressionsNoted)
	merged := map[string]any{}
	maps.Copy(merged, tree.Map(wanted))
	if len(theirs) > 0 {
		merged["matchExpressions"] = slices.Concat(tree.List(merged["matchExpressions"]), theirs)
	}
	var value any = merged
	if live, _ := path.Get(d.observed); sameSelector(path, live, merged) {
		value = match.Initial{Value: live} // no write is needed just to share it
	}
	holder, _ = path[:len(path)-1].Get(d.own())
	tree.Map(holder)[path[len(path)-1].Key] = value
}

// sameSelector ignores the order of the expressions.
func sameSelector(path tree.Path, a, b any) bool {
	expressions := func(selector any) sets.Set[string] {
		all := sets.New[string]()
		for _, expression := range tree.List(tree.Map(selector)["matchExpressions"]) {
			all.Insert(noteOnExpression(path, expression))
		}
		return all
	}
	labelsOf := func(selector any) map[string]any { return tree.Map(tree.Map(selector)["matchLabels"]) }
	return tree.Equal(labelsOf(a), labelsOf(b)) && expressions(a).Equal(expressions(b))
}
