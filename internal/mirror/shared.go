package mirror

import (
	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// sharedMetadata lets objects share equal field sets and labels. Those are often half of
// an object's memory, and nearly the same for all objects that one program writes.
type sharedMetadata struct {
	fields  *lru.Cache[fingerprint.Sum, *metav1.FieldsV1]
	labels  *lru.Cache[fingerprint.Sum, map[string]string]
	untyped *lru.Cache[fingerprint.Sum, any]
}

func newSharedMetadata() *sharedMetadata {
	const fieldSets, labelSets = 256, 1024
	return &sharedMetadata{
		fields:  bounded.NewLRU[fingerprint.Sum, *metav1.FieldsV1](fieldSets),
		labels:  bounded.NewLRU[fingerprint.Sum, map[string]string](labelSets),
		untyped: bounded.NewLRU[fingerprint.Sum, any](fieldSets + labelSets),
	}
}

// share changes obj, which nobody else may have yet.
func (s *sharedMetadata) share(obj object.Object) {
	if u, untyped := obj.(runtime.Unstructured); untyped {
		metadata := tree.Map(u.UnstructuredContent()["metadata"])
		if labels, has := metadata["labels"]; has {
			metadata["labels"] = shared(s.untyped, labels)
		}
		for _, entry := range tree.List(metadata["managedFields"]) {
			if fields := tree.Map(entry); fields != nil {
				fields["fieldsV1"] = shared(s.untyped, fields["fieldsV1"])
			}
		}
		return
	}
	obj.SetLabels(shared(s.labels, obj.GetLabels()))
	entries := obj.GetManagedFields()
	for i := range entries {
		entries[i].FieldsV1 = shared(s.fields, entries[i].FieldsV1)
	}
}

func shared[T any](known *lru.Cache[fingerprint.Sum, T], value T) T {
	sum := fingerprint.Sum(0).Value(value)
	if earlier, found := known.Get(sum); found {
		return earlier
	}
	known.Add(sum, value)
	return value
}
