package admission

import (
	"context"
	"encoding/json"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// configuration stands for both kinds; see [Config.entries].
type configuration = registrationv1.MutatingWebhookConfiguration

// joinAnnotation names the replica that joined last.
const joinAnnotation = "admission.kubekeep/last-joined"

// registration is one webhook configuration, of either kind.
type registration struct {
	name   string
	client remote.Client
	source keeper.Source
	ensure func(context.Context, []registrationv1.MutatingWebhook) error
}

func newRegistration(c Config) registration {
	if c.Validating {
		return registrationOf(c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations(), c.Name)
	}
	return registrationOf(c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations(), c.Name)
}

func registrationOf[T ensure.Object, L runtime.Object](client interface {
	ensure.Client[T]
	keeper.Client[L]
}, name string,
) registration {
	return registration{
		name: name, client: remote.Adapt(client), source: keeper.Object(client, name),
		ensure: func(ctx context.Context, entries []registrationv1.MutatingWebhook) error {
			desired, err := object.As[T](&configuration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: entries}, schema.GroupVersionKind{})
			if err != nil {
				return err
			}
			_, _, err = ensure.Ensure(ctx, client, fieldManager, desired)
			return err
		},
	}
}

// read returns nil if there is no configuration.
func (r registration) read(ctx context.Context) (*configuration, error) {
	live, err := remote.Find(ctx, r.client, r.name)
	if live == nil {
		return nil, err
	}
	return object.As[*configuration](live, schema.GroupVersionKind{})
}

func (r registration) patch(ctx context.Context, patch map[string]any) error {
	data, err := json.Marshal(patch)
	if err == nil {
		_, err = r.client.Patch(ctx, r.name, types.StrategicMergePatchType, data, metav1.PatchOptions{FieldManager: fieldManager + "-replicas"})
	}
	return err
}

// markJoined moves the resourceVersion, so that a replica which has just found
// itself the last fails to remove the configuration, and looks again.
func (r registration) markJoined(ctx context.Context, replica string) error {
	return r.patch(ctx, map[string]any{"metadata": metav1.ObjectMeta{Annotations: map[string]string{joinAnnotation: replica}}})
}

// remove deletes this version of the configuration, or only our entries if
// someone else has added their own.
func (r registration) remove(ctx context.Context, live *configuration) error {
	ours := []string{r.name + entrySuffix, r.name + probeSuffix}
	if !slices.ContainsFunc(live.Webhooks, func(w registrationv1.MutatingWebhook) bool { return !slices.Contains(ours, w.Name) }) {
		return r.client.Delete(ctx, r.name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &live.ResourceVersion}})
	}
	return r.patch(ctx, map[string]any{
		"metadata": metav1.ObjectMeta{ResourceVersion: live.ResourceVersion},
		"webhooks": []map[string]string{{"name": ours[0], "$patch": "delete"}, {"name": ours[1], "$patch": "delete"}},
	})
}
