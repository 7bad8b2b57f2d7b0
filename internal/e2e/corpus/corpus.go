// Package corpus loads public install manifests, which are not part of the
// repository.
package corpus

import (
	"cmp"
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
	Name, Path string
	Text       []byte
	Objects    []*unstructured.Unstructured
}

// Load reads the .yaml files in KUBEKEEP_MANIFESTS, or else in shared/manifests
// beside the checkout. The working directory must be internal/e2e. With no
// files, the error is fs.ErrNotExist.
func Load() (files []File, err error) {
	paths, err := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("KUBEKEEP_MANIFESTS"), "../../../shared/manifests"), "*.yaml"))
	if len(paths) == 0 {
		return nil, fmt.Errorf("set KUBEKEEP_MANIFESTS to a directory of install manifests: %w", cmp.Or(err, fs.ErrNotExist))
	}
	for _, path := range paths {
		file := File{Name: strings.TrimSuffix(filepath.Base(path), ".yaml"), Path: path}
		if file.Text, err = os.ReadFile(path); err != nil {
			return nil, err
		}
		if file.Objects, err = manifest.Parse(path, file.Text); err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}
