package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
)

// document is a piece of a file that parses on its own.
type document struct {
	file string
	// line is where it starts; a file's first document has first set.
	line   int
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
		d.file, d.first = file, i == 0
		in.documents = append(in.documents, d)
	}
}

// splitJSON returns nil unless all of data is JSON; YAML may start with { too.
func splitJSON(data []byte) (documents []document) {
	if !utilyaml.IsJSONBuffer(data) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	for line, counted := 1, 0; ; {
		var text json.RawMessage
		if err := decoder.Decode(&text); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			return nil
		}
		start := int(decoder.InputOffset()) - len(text)
		line, counted = line+bytes.Count(data[counted:start], []byte("\n")), start
		documents = append(documents, document{line: line, text: text, isJSON: true})
	}
}

// splitYAML leaves to the parser a file that cannot be cut at its separators:
// one with text after a ---, or with a directive before it.
func splitYAML(data []byte) (documents []document) {
	// With room for the longest line, the reader cannot lose an unterminated last one.
	reader := utilyaml.NewYAMLReader(bufio.NewReaderSize(bytes.NewReader(data), len(data)+1))
	for line := 1; ; {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents
		}
		if err != nil || bytes.HasPrefix(text, []byte("%")) || bytes.Contains(text, []byte("\n%")) {
			return []document{{line: 1, text: data}}
		}
		documents = append(documents, document{line: line, text: text})
		line += bytes.Count(text, []byte("\n")) + 1
	}
}

// parse returns the document's values, leaving out empty ones. There are several
// where the splitter saw no boundary, as with "..." or bare carriage returns.
func (d document) parse(aliasBytes *atomic.Int64) ([]any, error) {
	if d.isJSON {
		var value any
		repeats, err := strictjson.UnmarshalStrict(d.text, &value, strictjson.DisallowDuplicateFields)
		return []any{value}, errors.Join(append(repeats, err)...)
	}
	values, err := parseYAML(d.text, aliasBytes)
	if err != nil && !errors.Is(err, errAliases) { // again, so that its line numbers are the file's
		_, err = parseYAML(append(bytes.Repeat([]byte("\n"), d.line-1), bytes.TrimPrefix(d.text, []byte("\ufeff"))...), &atomic.Int64{})
	}
	if err != nil && strings.HasPrefix(err.Error(), "yaml: ") {
		err = fmt.Errorf("%w%s", err, d.hint())
	}
	return values, err
}

// hint points out what is hard to see in an editor, and that the parser's own
// messages do not name.
func (d document) hint() string {
	number := d.line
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
