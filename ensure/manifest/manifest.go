// Package manifest reads Kubernetes objects from YAML and JSON.
//
// It takes several documents to a file, JSON streams, kind: List, anchors, any
// line ending, and UTF-8 or UTF-16 with a byte-order mark. It drops the status
// and the metadata that a server has set, so the output of kubectl get reads as the
// file that it came from.
//
// It refuses what would otherwise lose data without a word: a repeated key, a
// repeated object, a label that is not a string. Errors name the file, the
// document and the field. Helm's hooks may share a name where package bundle can
// tell which is meant.
//
// One call reads at most 64 MiB, nested at most 500 deep, whose aliases expand
// to at most 32 MiB (about a million values).
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	maxInputBytes = 64 << 20
	maxAliasBytes = 32 << 20
)

// Parse returns the objects in data. name is the file's, for errors.
func Parse(name string, data []byte) ([]*unstructured.Unstructured, error) {
	return Read(name, bytes.NewReader(data))
}

// Read returns the objects in r. name is the file's, for errors.
func Read(name string, r io.Reader) ([]*unstructured.Unstructured, error) {
	var in input
	if err := in.add(name, r); err != nil {
		return nil, err
	}
	return in.objects()
}

// Load returns the objects in the given files, in order. A directory stands for
// the .yaml, .yml and .json files in and below it, sorted by name, except hidden
// ones. With no paths, it reads all of fsys.
func Load(fsys fs.FS, paths ...string) ([]*unstructured.Unstructured, error) {
	if len(paths) == 0 {
		paths = []string{"."}
	}
	var in input
	for _, root := range paths {
		root := path.Clean(root)
		before := in.files
		if err := in.walk(fsys, root, true); err != nil {
			return nil, err
		}
		if in.files == before {
			return nil, fmt.Errorf("%s: no .yaml, .yml or .json file", root)
		}
	}
	return in.objects()
}

// walk follows symbolic links, which fs.WalkDir would pass over in silence.
func (in *input) walk(fsys fs.FS, name string, named bool) error {
	info, err := fs.Stat(fsys, name)
	if err != nil {
		return err
	}
	if info.IsDir() {
		entries, err := fs.ReadDir(fsys, name)
		for i := 0; err == nil && i < len(entries); i++ {
			if child := entries[i].Name(); !strings.HasPrefix(child, ".") {
				err = in.walk(fsys, path.Join(name, child), false)
			}
		}
		return err
	}
	if !named && !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))) {
		return nil
	}
	file, err := fsys.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(in.add(name, file), file.Close())
}

// input is the documents of one call, split but not yet parsed.
type input struct {
	documents    []document
	files, bytes int
}

func (in *input) add(name string, r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, int64(maxInputBytes-in.bytes+1)))
	in.files++
	if in.bytes += len(data); err == nil && in.bytes > maxInputBytes {
		err = fmt.Errorf("the input is larger than %d MiB", maxInputBytes>>20)
	}
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err == nil && (!utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0) {
		err = errors.New("the text is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	in.split(name, data)
	return nil
}
