package tree

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Encode returns the tree as JSON that is also YAML of the same meaning. The
// API server reads an apply patch as YAML, which refuses DEL and the C1
// controls and folds NEL into a space unless they are escaped.
func Encode(root any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	data := buffer.Bytes()
	if !bytes.ContainsFunc(data, unsafeInYAML) {
		return data, nil
	}
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if unsafeInYAML(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped, nil
}

func unsafeInYAML(r rune) bool {
	return r >= 0x7f && (r <= 0x9f || r == 0xfeff || r == 0xfffe || r == 0xffff)
}
