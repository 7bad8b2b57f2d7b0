package remote

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/object"
)

// One is the source that shows the one named object.
func One(c Client, name string) await.Source {
	return Listed(c, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}, 1, nil)
}

// Listed is the source that shows a selection. It gets by name, width at a time,
// what list does not give, since a miss in a selection, or a failed list, proves nothing.
func Listed(c Client, selection metav1.ListOptions, width int, list func(context.Context) (runtime.Object, error)) await.Source {
	return await.Source{
		Watch: func(ctx context.Context) (watch.Interface, error) { return c.Watch(ctx, selection) },
		Read: func(ctx context.Context, names []string) (map[string]object.Object, error) {
			found := make(map[string]object.Object, len(names))
			if len(names) > 1 {
				if page, err := list(ctx); err == nil {
					items, _ := object.Items(page)
					for _, obj := range items {
						found[obj.GetName()] = obj
					}
				}
			}
			missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return found[name] != nil })
			objects := make([]object.Object, len(missing))
			errs := make([]error, len(missing))
			batch.Each(len(missing), width, func(i int) { objects[i], errs[i] = Find(ctx, c, missing[i]) })
			for i, name := range missing {
				if errs[i] != nil {
					return nil, errs[i]
				}
				found[name] = objects[i]
			}
			return found, nil
		},
	}
}
