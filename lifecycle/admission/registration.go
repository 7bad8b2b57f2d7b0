package admission

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// configuration stands for both kinds; see [Config.entries].
type configuration = registrationv1.MutatingWebhookConfiguration

const (
	// joinAnnotation and leaveAnnotation name the replicas that joined and left last.
	joinAnnotation  = "admission.kubekeep/last-joined"
	leaveAnnotation = "admission.kubekeep/last-left"
	// namespaceLabel says where the replicas are, so that a second install is refused.
	namespaceLabel = "admission.kubekeep/namespace"
)

// registry is the webhook configurations of one kind.
type registry struct {
	validating bool
	client     remote.Client
	list       func(context.Context) (runtime.Object, error)
	ensure     func(context.Context, *configuration, ...ensure.Option) (object.Object, error)
	watchOne   func(name string) keeper.Source
	watchSome  func(labels.Selector) keeper.Source
}

func newRegistry(client kubernetes.Interface, validating bool) registry {
	if validating {
		return registryOf(client.AdmissionregistrationV1().ValidatingWebhookConfigurations(), true)
	}
	return registryOf(client.AdmissionregistrationV1().MutatingWebhookConfigurations(), false)
}

func bothRegistries(client kubernetes.Interface) []registry {
	return []registry{newRegistry(client, false), newRegistry(client, true)}
}

type registryClient[T ensure.Object, L runtime.Object] interface {
	ensure.Client[T]
	keeper.Client[L]
}

func registryOf[T ensure.Object, L runtime.Object](client registryClient[T, L], validating bool) registry {
	return registry{
		validating: validating,
		client:     remote.Adapt(client),
		list:       func(ctx context.Context) (runtime.Object, error) { return client.List(ctx, metav1.ListOptions{}) },
		watchOne:   func(name string) keeper.Source { return keeper.Object(client, name) },
		watchSome:  func(s labels.Selector) keeper.Source { return keeper.Selected(client, s) },
		ensure: func(ctx context.Context, desired *configuration, opts ...ensure.Option) (object.Object, error) {
			typed, err := object.As[T](desired, schema.GroupVersionKind{})
			if err != nil {
				return nil, err
			}
			result, _, err := ensure.Ensure(ctx, client, fieldManager, typed, opts...)
			return result.Object, err
		},
	}
}

func asConfiguration(live object.Object) (*configuration, error) {
	return object.As[*configuration](live, schema.GroupVersionKind{})
}

// read returns nil if there is no configuration.
func (r registry) read(ctx context.Context, name string) (*configuration, error) {
	live, err := remote.Find(ctx, r.client, name)
	if live == nil {
		return nil, err
	}
	return asConfiguration(live)
}

// ownEntry returns nil if live, which may be nil, has none.
func ownEntry(live *configuration) *registrationv1.MutatingWebhook {
	if live == nil {
		return nil
	}
	return entryNamed(live, live.Name+entrySuffix)
}

// anyOwnEntry is ownEntry, or else the probe's entry, which is all that a pending webhook has.
func anyOwnEntry(live *configuration) *registrationv1.MutatingWebhook {
	if live == nil {
		return nil
	}
	return cmp.Or(ownEntry(live), entryNamed(live, live.Name+probeSuffix))
}

func policyOf(entry *registrationv1.MutatingWebhook) registrationv1.FailurePolicyType {
	return ptr.Deref(entry.FailurePolicy, registrationv1.Fail)
}

func entryNamed(c *configuration, name string) *registrationv1.MutatingWebhook {
	for i := range c.Webhooks {
		if c.Webhooks[i].Name == name {
			return &c.Webhooks[i]
		}
	}
	return nil
}

// isShared reports whether someone else has entries in live, which may be nil.
func isShared(live *configuration) bool {
	return live != nil && slices.ContainsFunc(live.Webhooks, func(entry registrationv1.MutatingWebhook) bool {
		return entry.Name != live.Name+entrySuffix && entry.Name != live.Name+probeSuffix
	})
}

// installedIn returns the namespace of the replicas that registered live, or "". Format v1
// has no label, and shows it only through a Service.
func installedIn(live *configuration) string {
	entry := anyOwnEntry(live)
	switch {
	case entry == nil:
		return ""
	case live.Labels[namespaceLabel] != "":
		return live.Labels[namespaceLabel]
	case entry.ClientConfig.Service != nil:
		return entry.ClientConfig.Service.Namespace
	}
	return ""
}

// register makes desired's entries the ones in live, the configuration as last read.
func (r registry) register(ctx context.Context, desired, live *configuration) error {
	var opts []ensure.Option
	if live == nil { // another install may be creating it too
		opts = append(opts, ensure.RequireLabels(labels.Set{namespaceLabel: desired.Labels[namespaceLabel]}))
	}
	written, err := r.ensure(ctx, desired, opts...)
	if err != nil {
		return err
	}
	if live, err = asConfiguration(written); err != nil {
		return err
	}
	return r.dropForeignConditions(ctx, desired, live)
}

// dropForeignConditions is needed as an apply leaves the items that others add to a list.
func (r registry) dropForeignConditions(ctx context.Context, desired, live *configuration) error {
	var entries []any
	for _, want := range desired.Webhooks {
		var removals []any
		for _, condition := range entryNamed(live, want.Name).MatchConditions {
			if !slices.Contains(want.MatchConditions, condition) {
				removals = append(removals, removal(condition.Name))
			}
		}
		if removals != nil {
			entries = append(entries, map[string]any{"name": want.Name, "matchConditions": removals})
		}
	}
	if entries == nil {
		return nil
	}
	return r.patchEntries(ctx, live, entries...)
}

// removal takes an item out of a list, in a strategic merge patch.
func removal(name string) map[string]string {
	return map[string]string{"name": name, "$patch": "delete"}
}

func (r registry) patchEntries(ctx context.Context, live *configuration, entries ...any) error {
	return r.patch(ctx, live.Name, map[string]any{"metadata": metav1.ObjectMeta{ResourceVersion: live.ResourceVersion}, "webhooks": entries})
}

func (r registry) patch(ctx context.Context, name string, patch map[string]any) error {
	data, err := json.Marshal(patch)
	if err == nil {
		_, err = r.client.Patch(ctx, name, types.StrategicMergePatchType, data, metav1.PatchOptions{FieldManager: fieldManager + "-replicas"})
	}
	return err
}

// annotate moves the resourceVersion. After a join, that makes a replica which has just
// found itself the last fail to remove the configuration, and look again. After a leave,
// it has the other replicas look whether anyone still wants it.
func (r registry) annotate(ctx context.Context, name, key, replica string) error {
	return r.patch(ctx, name, map[string]any{"metadata": metav1.ObjectMeta{Annotations: map[string]string{key: replica}}})
}

// remove deletes this version of the configuration, or only our entries if
// someone else has added their own.
func (r registry) remove(ctx context.Context, live *configuration) error {
	var err error
	if isShared(live) {
		err = r.patchEntries(ctx, live, removal(live.Name+entrySuffix), removal(live.Name+probeSuffix))
	} else {
		err = remote.DeleteVersion(ctx, r.client, live, metav1.DeletePropagationBackground)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("unregister: %w", err)
	}
	return nil
}

// Unregister removes the mutating and the validating webhook that were registered under
// name, as an uninstaller must for one that fails closed. Stop the replicas first, or they
// put it back. Entries that others added to the configuration stay. It succeeds if there
// is no such webhook. If the account may read only one kind of configuration, it passes
// over the other.
func Unregister(ctx context.Context, client kubernetes.Interface, name string) error {
	err := object.CheckName(name)
	if client == nil {
		err = errors.New("the client is nil")
	}
	if err == nil {
		err = unregister(ctx, client, name)
	}
	if err != nil {
		return fmt.Errorf("unregister webhook %q: %w", name, err)
	}
	return nil
}

func unregister(ctx context.Context, client kubernetes.Interface, name string) error {
	var forbidden, failures []error
	for _, r := range bothRegistries(client) {
		var readErr error
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			var live *configuration
			live, readErr = r.read(ctx, name)
			if anyOwnEntry(live) == nil {
				return nil
			}
			return r.remove(ctx, live)
		})
		if apierrors.IsForbidden(readErr) {
			forbidden = append(forbidden, readErr)
		} else {
			failures = append(failures, readErr, err)
		}
	}
	if len(forbidden) > 1 { // a webhook's own account may have rights to its one kind alone
		return errors.Join(forbidden...)
	}
	return errors.Join(failures...)
}
