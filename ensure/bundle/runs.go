package bundle

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// runs is the parent's record of the members that run once. It holds for each the digest of
// the body that it last ran with, or else [due] or [deleting]. It is never changed, only replaced.
type runs map[identity]string

const (
	// due marks a member that is to run again, as its run has failed or was undone.
	due = "due"
	// deleting marks a task that a delete of the whole bundle has set out to remove.
	deleting = "deleting"
)

func (r runs) with(id identity, state string) runs {
	changed := runs{}
	maps.Copy(changed, r)
	changed[id] = state
	return changed
}

// only drops the runs of all but these members.
func (r runs) only(members []*member) runs {
	kept := runs{}
	for _, m := range members {
		keys := []identity{m.identity()}
		if m.hook.pair != nil {
			keys = append(keys, m.installKey())
		}
		for _, key := range keys {
			if state, recorded := r[key]; recorded {
				kept[key] = state
			}
		}
	}
	return kept
}

// String gives a line "Kind.group namespace/name state" for each member.
func (r runs) String() string {
	var lines []string
	for id, state := range r {
		lines = append(lines, fmt.Sprintln(id.kind, id.namespace+"/"+url.PathEscape(id.name), state))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func parseRuns(text string) (runs, error) {
	r := runs{}
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) != 3 {
			return nil, fmt.Errorf("its line %q is damaged", line)
		}
		namespace, escaped, _ := strings.Cut(words[1], "/")
		name, err := url.PathUnescape(escaped)
		if err != nil {
			return nil, fmt.Errorf("its line %q is damaged: %w", line, err)
		}
		r[identity{schema.ParseGroupKind(words[0]), namespace, name}] = words[2]
	}
	return r, nil
}
