package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
)

// document is a piece of a file that parses on its own.
type document struct {
	file string
	// line is where its content starts, and textLine where its marker or directives do.
	line, textLine int
	// first is set for a file's first document.
	first  bool
	text   []byte
	isJSON bool
}

func (in *input) split(file string, data []byte) {
	documents := splitJSON(data)
	if documents == nil {
		documents = splitYAML(data)
	}
	for i, d := range documents {
		d.file = file
		d.first = i == 0
		in.documents = append(in.documents, d)
	}
}

// splitJSON returns nil unless all of data is JSON; YAML may start with { too.
func splitJSON(data []byte) (documents []document) {
	if !utilyaml.IsJSONBuffer(data) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	line := 1
	counted := 0
	for {
		var text json.RawMessage
		if err := decoder.Decode(&text); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			return nil
		}
		start := int(decoder.InputOffset()) - len(text)
		line += bytes.Count(data[counted:start], []byte("\n"))
		counted = start
		documents = append(documents, document{line: line, text: text, isJSON: true})
	}
}

// splitYAML cuts before each --- marker, or before the directives that lead up to it.
func splitYAML(data []byte) (documents []document) {
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	current := document{line: 1, textLine: 1}
	start := 0
	offset := 0
	number := 1
	// directives is where a run of them starts, or -1.
	directives := -1
	directivesLine := 0
	for line := range bytes.Lines(data) {
		rest, isMarker := bytes.CutPrefix(line, []byte("---"))
		isMarker = isMarker && (len(rest) == 0 || bytes.ContainsAny(rest[:1], " \t\n"))
		switch {
		case isMarker:
			next := document{line: number, textLine: number}
			end := offset
			nextStart := offset
			if isBlank(rest) {
				next.line++
			}
			if directives >= 0 {
				end = directives
				nextStart = directives
				next.textLine = directivesLine
			} else if isBlank(rest) { // the next file of several joined may start with a byte-order mark
				nextStart += len(line)
				next.textLine++
			}
			current.text = data[start:end]
			documents = append(documents, current)
			current = next
			start = nextStart
			directives = -1
		case line[0] == '%' && directives < 0:
			directives = offset
			directivesLine = number
		case line[0] != '%' && !isBlank(line):
			directives = -1
		}
		offset += len(line)
		number++
	}
	current.text = data[start:]
	return append(documents, current)
}

// isBlank reports whether text is nothing but space and a comment.
func isBlank(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) == 0 || text[0] == '#'
}

// parse returns the document's values, leaving out empty ones. There are several
// where the splitter saw no boundary, as with "...".
func (d document) parse(aliasBytes *int64) ([]any, error) {
	if d.isJSON {
		var value any
		repeats, err := strictjson.UnmarshalStrict(d.text, &value, strictjson.DisallowDuplicateFields)
		return []any{value}, errors.Join(append(repeats, err)...)
	}
	values, err := parseYAML(d.text, aliasBytes)
	if err != nil && !errors.Is(err, errAliases) { // again, so that its line numbers are the file's
		_, err = parseYAML(append(bytes.Repeat([]byte("\n"), d.textLine-1), bytes.TrimPrefix(d.text, []byte("\ufeff"))...), new(int64))
	}
	if err != nil && strings.HasPrefix(err.Error(), "yaml: ") {
		err = fmt.Errorf("%w%s", err, d.hint())
	}
	return values, err
}

// hint points out what is hard to see in an editor, and that the parser's own
// messages do not name.
func (d document) hint() string {
	number := d.textLine
	for line := range bytes.Lines(d.text) {
		switch {
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence", number)
		case bytes.HasPrefix(line, []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab", number)
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space", number)
		}
		number++
	}
	return ""
}
