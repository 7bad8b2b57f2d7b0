// Package corpus loads install manifests: a small application of its own, and public
// ones, which are not part of the repository.
package corpus

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure/manifest"
)

// File is one application's manifest.
type File struct {
	Name    string
	Text    []byte
	Objects []*unstructured.Unstructured
}

//go:embed awkward.yaml
var awkward []byte

// Own returns an application with the awkward shapes of the public ones.
func Own() (File, error) { return parse("awkward.yaml", awkward) }

// Public reads the .yaml files in KUBEKEEP_MANIFESTS, or else in shared/manifests
// beside the checkout. The working directory must be internal/e2e.
func Public() (files []File, err error) {
	named := os.Getenv("KUBEKEEP_MANIFESTS")
	paths, err := filepath.Glob(filepath.Join(cmp.Or(named, "../../../shared/manifests"), "*.yaml"))
	if len(paths) == 0 && named == "" {
		return nil, ErrNoPublic
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("KUBEKEEP_MANIFESTS: no .yaml file in %s: %w", named, cmp.Or(err, fs.ErrNotExist))
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		file, err := parse(filepath.Base(path), text)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// ErrNoPublic means that no directory of public manifests is named.
var ErrNoPublic = errors.New("KUBEKEEP_MANIFESTS names no directory of public install manifests")

func parse(filename string, text []byte) (File, error) {
	objects, err := manifest.Parse(filename, text)
	return File{Name: strings.TrimSuffix(filename, ".yaml"), Text: text, Objects: objects}, err
}
