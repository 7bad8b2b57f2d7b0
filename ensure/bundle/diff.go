package bundle

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/redact"
	"github.com/kubekeep/kubekeep/internal/tree"
)

func renderDiff(ref object.Ref, changes []tree.Change) string {
	var b strings.Builder
	for _, change := range changes {
		masked := ref.GVK.GroupKind() == kinds.Secret && change.Path[0].Key == "data"
		before := lines(change.Old, masked)
		after := lines(change.New, masked)
		// Of a long text, show only the lines from its first change to its last.
		for !masked && len(before) > 0 && len(after) > 0 && before[0] == after[0] {
			before = before[1:]
			after = after[1:]
		}
		for !masked && len(before) > 0 && len(after) > 0 && before[len(before)-1] == after[len(after)-1] {
			before = before[:len(before)-1]
			after = after[:len(after)-1]
		}
		fmt.Fprintf(&b, "  %s\n", change.Path)
		for _, line := range before {
			fmt.Fprintf(&b, "    - %s\n", line)
		}
		for _, line := range after {
			fmt.Fprintf(&b, "    + %s\n", line)
		}
	}
	return b.String()
}

func lines(value any, masked bool) []string {
	text, isText := value.(string)
	switch {
	case value == nil:
		return nil
	case masked:
		return []string{redact.Mask}
	case isText && strings.Contains(text, "\n"):
		return strings.Split(text, "\n")
	}
	encoded, _ := json.MarshalIndent(value, "", "  ") // it came from JSON
	return strings.Split(string(encoded), "\n")
}
