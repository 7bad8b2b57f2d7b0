// Configmaps manages an app's labelled ConfigMaps: it undoes a set-up that
// fails halfway, adopts one with legacy labels, and deletes them all by label.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	app        = "example-shop"
	oldManager = "example-shop-v1"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) error {
	configMaps := cluster.Client.CoreV1().ConfigMaps(cluster.Namespace)

	err := ensureAll(ctx, configMaps, out, "example-prices", "example-stock", "Not_A_Name")
	if !apierrors.IsInvalid(err) {
		return fmt.Errorf("expected the third name to be refused, got: %w", err)
	}
	fmt.Fprintln(out, "Not_A_Name was refused, so the others were undone")
	if err := ensureAll(ctx, configMaps, out, "example-prices", "example-stock"); err != nil {
		return err
	}

	// An earlier release made this one with Create, under the label "app".
	legacy, err := labels.Legacy("app")
	if err != nil {
		return err
	}
	old := configMap("example-theme")
	old.Labels = legacy.ForApp(app)
	if _, err := configMaps.Create(ctx, old, metav1.CreateOptions{FieldManager: oldManager}); err != nil {
		return err
	}
	result, _, err := ensure.Ensure(ctx, configMaps, app, configMap(old.Name),
		ensure.RequireLabels(legacy.ForApp(app)), ensure.TakeOver(oldManager))
	if err != nil {
		return err
	}
	fmt.Fprintln(out, old.Name, "adopted:", labels.Set(result.Object.Labels))

	count, err := ensure.DeleteAll(ctx, configMaps, labels.SelectorForApp(app))
	fmt.Fprintln(out, count, "deleted by label")
	return err
}

// ensureAll leaves all the ConfigMaps in place, or none that it created.
func ensureAll(ctx context.Context, c ensure.Client[*corev1.ConfigMap], out io.Writer, names ...string) error {
	var undo []ensure.Cleanup
	for _, name := range names {
		result, cleanup, err := ensure.Ensure(ctx, c, app, configMap(name), ensure.RequireLabels(labels.ForApp(app)))
		undo = append(undo, cleanup)
		if err != nil {
			for _, cleanup := range slices.Backward(undo) {
				err = errors.Join(err, cleanup())
			}
			return err
		}
		fmt.Fprintln(out, name, result.Action)
	}
	return nil
}

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		Name:   name,
		Labels: labels.ForApp(app),
		Data:   map[string]string{"enabled": "true"},
	}
}
