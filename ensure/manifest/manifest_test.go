package manifest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure/manifest"
)

const (
	first = `apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  labels: {app: "1.10"}
data:
  on: é
  1.10: 2024-01-02
  text: |
    one
    ---
    two
`
	second     = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: b\n  labels: {app: \"1.10\"}\nimmutable: yes\n"
	clean      = first + "---\n" + second
	firstJSON  = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"app": "1.10"}}, "data": {"on": "\u00e9", "1.10": "2024-01-02", "text": "one\n---\ntwo\n"}}`
	secondJSON = "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Secret\", \"metadata\": {\"name\": \"b\", \"labels\": {\"app\": \"1.10\"}}, \"immutable\": true\n}"
)

func item(document string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  ") + "\n"
}

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func savedForms() map[string]string {
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	exported := strings.Replace(first, "  name: a\n", `  name: a
  uid: 1f2e
  resourceVersion: "12"
  creationTimestamp: "2024-01-02T03:04:05Z"
  managedFields: [{manager: kubectl}]
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: "{}"
`, 1) + "status: {}\n"
	return map[string]string{
		"clean":                  clean,
		"comment-only documents": "# header\n---\n---\n# nothing\n---\n" + first + "--- # note\n" + second + "---\n\n",
		"end markers":            "# note\n%YAML 1.1\n---\n" + first + "...\n---\n" + second + "...\n",
		"no final newline":       strings.TrimSpace(clean),
		"CRLF":                   crlf,
		"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order marks":       "\ufeff" + first + "---\n\ufeff" + second,
		"PowerShell":             utf16(unicode.LittleEndian, crlf),
		"big-endian JSON":        utf16(unicode.BigEndian, firstJSON+secondJSON),
		"JSON stream":            firstJSON + "\n" + secondJSON,
		"JSON array":             "[" + firstJSON + "," + secondJSON + "]",
		"text after a separator": first + "--- " + strings.ReplaceAll(secondJSON, "\t", " "),
		"JSON documents":         firstJSON + "\n---\n" + secondJSON,
		"kubectl get":            "apiVersion: v1\nitems:\n" + item(exported) + item(second) + "kind: List\nmetadata:\n  resourceVersion: \"\"\n",
		"typed list":             first + "---\napiVersion: v1\nkind: SecretList\nitems:\n" + item(strings.TrimPrefix(second, "apiVersion: v1\nkind: Secret\n")),
		"anchors and an overriding merge": "kind: List\nitems:\n" + item(strings.Replace(first, "metadata:", "metadata: &shared", 1)) +
			"- {apiVersion: v1, kind: Secret, immutable: true, metadata: {<<: *shared, name: b}}\n",
	}
}

func TestEveryWayOfSavingReadsAsTheCleanFile(t *testing.T) {
	for name, text := range savedForms() {
		objects, err := manifest.Parse("app.yaml", []byte(text))
		require.NoError(t, err, name)
		encoded, err := json.Marshal(objects)
		require.NoError(t, err)
		require.JSONEq(t, "["+firstJSON+","+secondJSON+"]", string(encoded), name)
	}
}

func TestNumbersReadAsInKubectl(t *testing.T) {
	objects, err := manifest.Parse("a.yaml", []byte("{apiVersion: a/v1, kind: A, metadata: {name: a}, spec: [0644, 0x10, 1_000, 1e3, 0.5, 9007199254740993, ~, '1']}"))
	require.NoError(t, err)
	require.Equal(t, []any{int64(420), int64(16), int64(1000), int64(1000), 0.5, int64(9007199254740993), nil, "1"}, objects[0].Object["spec"])
}

func badForms() map[string]string {
	labelled := func(value string) string { return first + "---\n" + strings.Replace(second, `"1.10"`, value, 1) }
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	const where = "app.yaml: document 2 (line 14): "
	return map[string]string{
		where + "Secret b: metadata.labels.app: is a boolean but must be a string": labelled("true"),
		where + "Secret b: metadata.labels.app: is a number but must be a string":  labelled("1.10"),
		where + "Secret b: metadata.labels.app: has no value":                      labelled(""),
		"app.yaml: document 3 (line 7): ConfigMap: the object has no name, only the generateName": "%YAML 1.1\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n" +
			"--- # the second\n{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {generateName: c-}}\n",
		"app.yaml: document 2 (line 4): yaml: line 4":                  "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\r%YAML 1.1\r---\ra: b: c\r",
		where + "line 18: a value starts with !":                       labelled("!hunter2 x"),
		where + "line 18: a key is not plain text":                     labelled("{{ .Values.app }}"),
		where + "ConfigMap a is also in app.yaml: document 1 (line 1)": first + "---\n" + first,
		"; line 15 is indented with a tab":                             first + "---\na: 1\n\tb: 2\n",
		where + "it is not a Kubernetes object":                        first + "---\nhello\n",
		`line 13: the key "apiVersion" is repeated`:                    first + second,
		`duplicate field "kind"`:                                       `{"kind": "A", "kind": "B"}`,
		"item 2: the object needs both apiVersion and kind":            "kind: List\nitems:\n" + item(first) + "- {kind: A}",
		"Secret: the object has no name":                               "{apiVersion: v1, kind: Secret}",
		"data.k: illegal base64":                                       second + "data: {k: hunter2!}",
		"starts with *":                                                labelled("*hunter2"),
		"a key of its data has no value":                               second + "stringData: {p: abc,hunter2}",
		"line 1 is a Markdown fence":                                   "```yaml\n" + first + "```",
		"line 2 has a no-break space":                                  strings.Replace(first, "kind: ", "kind:\u00a0", 1),
		"save it as UTF-8":                                             strings.Replace(clean, "é", "\xe9", 1),
		"aliases expand to more than":                                  laughs,
		"nested more than 500":                                         strings.Repeat("[", 600) + strings.Repeat("]", 600),
		"levels deep":                                                  "a: &a [*a]",
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for want, text := range badForms() {
		objects, err := manifest.Parse("app.yaml", []byte(text))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
		require.Empty(t, objects)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestEndlessInputIsRefused(t *testing.T) {
	var r io.Reader = endless{}
	_, err := manifest.Read("pipe", r)
	require.EqualError(t, err, "pipe: the input is larger than 64 MiB")
}

func TestLoadWalksDirectories(t *testing.T) {
	files := fstest.MapFS{
		"app/b.JSON": {Data: []byte(secondJSON)}, "base/one.yml": {Data: []byte(first)}, "app/a": {Mode: fs.ModeSymlink, Data: []byte("../base")}, "copy.txt": {Data: []byte(first)},
		"app/README.md": {Data: []byte("{")}, "app/.git/x.yaml": {Data: []byte("{")}, "docs/README.md": {},
	}
	objects, err := manifest.Load(files, "./app/")
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b"}, []string{objects[0].GetName(), objects[1].GetName()})
	for want, paths := range map[string][]string{
		"copy.txt: document 1 (line 1): ConfigMap a is also in app/a/one.yml": {"app", "copy.txt"},
		"docs: no .yaml": {"docs"}, "file does not exist": {"missing"},
	} {
		_, err = manifest.Load(files, paths...)
		require.ErrorContains(t, err, want)
	}
}

// Whatever is accepted reads the same again once written as JSON.
func FuzzParse(f *testing.F) {
	for _, forms := range []map[string]string{savedForms(), badForms()} {
		for _, text := range forms {
			f.Add([]byte(text))
		}
	}
	encode := func(t *testing.T, objects []*unstructured.Unstructured) (stream []byte) {
		for _, obj := range objects {
			encoded, err := json.Marshal(obj.DeepCopy().Object)
			require.NoError(t, err)
			stream = append(stream, encoded...)
		}
		return stream
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		objects, err := manifest.Parse("fuzz", data)
		if err != nil {
			require.ErrorContains(t, err, "fuzz: ")
			return
		}
		again, err := manifest.Parse("fuzz", encode(t, objects))
		require.NoError(t, err)
		require.Equal(t, string(encode(t, objects)), string(encode(t, again)))
	})
}

func ExampleParse() {
	_, err := manifest.Parse("app.yaml", []byte(`
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  labels:
    version: 1.10
`))
	fmt.Println(err)
	// Output: app.yaml: document 1 (line 1): ConfigMap settings: metadata.labels.version: is a number but must be a string; put it in quotes
}
