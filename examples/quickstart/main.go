// Quickstart takes one ConfigMap through create, unchanged, drift repair,
// update and cleanup.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/labels"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) (err error) {
	configMaps := cluster.Client.CoreV1().ConfigMaps(cluster.Namespace)
	desired := &corev1.ConfigMap{
		Name:   "quickstart",
		Labels: labels.ForApp("quickstart"),
		Data:   map[string]string{"colour": "green", "size": "small"},
	}
	step := func(title string) (ensure.Cleanup, error) {
		result, cleanup, err := ensure.Ensure(ctx, configMaps, "quickstart", desired, ensure.RequireLabels(desired.Labels))
		if err == nil {
			fmt.Fprintf(out, "%-22s %s %v\n", title, result.Action, result.Changed)
		}
		return cleanup, err
	}

	cleanup, err := step("first call:")
	if err != nil {
		return err
	}
	// Deferring is right only because nothing but this process uses the object.
	defer func() {
		if err = errors.Join(err, cleanup()); err == nil {
			fmt.Fprintln(out, "cleaned up")
		}
	}()

	if _, err := step("second call:"); err != nil {
		return err
	}

	edit := []byte(`{"data": {"colour": "red"}}`)
	if _, err := configMaps.Patch(ctx, desired.Name, types.MergePatchType, edit, metav1.PatchOptions{FieldManager: "someone"}); err != nil {
		return err
	}
	if _, err := step("after someone's edit:"); err != nil {
		return err
	}

	desired.Data = map[string]string{"colour": "blue"}
	_, err = step("with new data:")
	return err
}
