package admission

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// Injection names objects that you create, and whose caBundle [Certificates] keep. A
// rotation waits until each has the new CA. One that does not exist gets it once it does.
type Injection struct {
	// Client is required if any object is named.
	Client dynamic.Interface
	// CRDs are CustomResourceDefinitions with a conversion webhook.
	CRDs        []string
	APIServices []string
	// MutatingWebhooks and ValidatingWebhooks are configurations. Of their entries, those
	// get the CA that call one of the certificate's hosts.
	MutatingWebhooks, ValidatingWebhooks []string
}

// target is one object of an [Injection].
type target struct {
	resource schema.GroupVersionResource
	name     string
}

// holders returns the paths of the parts of live that have a caBundle.
func (t target) holders(live map[string]any) (paths []tree.Path) {
	switch t.resource.Group {
	case kinds.CRD.Group:
		return quirks.Expand(live, "spec.conversion.webhook.clientConfig")
	case kinds.APIService.Group:
		return quirks.Expand(live, "spec")
	}
	for i := range tree.List(live["webhooks"]) {
		paths = append(paths, tree.Path{{Key: "webhooks"}, tree.Index(i), {Key: "clientConfig"}})
	}
	return paths
}

func (t target) String() string { return t.resource.Resource + "/" + t.name }

func (i Injection) targets() (targets []target) {
	add := func(group, resource string, names []string) {
		for _, name := range names {
			targets = append(targets, target{schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, name})
		}
	}
	add(kinds.CRD.Group, "customresourcedefinitions", i.CRDs)
	add(kinds.APIService.Group, "apiservices", i.APIServices)
	add(kinds.AdmissionGroup, "mutatingwebhookconfigurations", i.MutatingWebhooks)
	add(kinds.AdmissionGroup, "validatingwebhookconfigurations", i.ValidatingWebhooks)
	return targets
}

func (i Injection) validate() error {
	for _, t := range i.targets() {
		if i.Client == nil {
			return errors.New("CertificateConfig.Inject names objects, but its Client is nil")
		}
		if err := object.CheckName(t.name); err != nil {
			return fmt.Errorf("CertificateConfig.Inject: %s: %w", t, err)
		}
	}
	return nil
}

// startInjector fails if the first attempt does, as for a missing permission.
func (c *Certificates) startInjector(ctx context.Context, catacomb *lifecycle.Catacomb, t target) error {
	client := c.config.Inject.Client.Resource(t.resource)
	p := &publisher{}
	inject := func(ctx context.Context) error {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return c.inject(ctx, client, t, p) })
		if err != nil {
			return fmt.Errorf("inject the CA into %s: %w", t, err)
		}
		return nil
	}
	if err := inject(ctx); err != nil {
		return err
	}
	k, err := startKeeper(ctx, catacomb, keeper.Config{Name: t.String(), Watch: []keeper.Source{keeper.Object(client, t.name)}, Ensure: inject})
	if err != nil {
		return err
	}
	c.injectors = append(c.injectors, k)
	p.poke = k.Poke
	if err := c.addPublisher(p, catacomb); err != nil {
		return err
	}
	return k.WaitReady(ctx)
}

// inject reads the Secret after the object, and patches that very version. So a replica
// that lags cannot undo a step of a rotation.
func (c *Certificates) inject(ctx context.Context, client dynamic.ResourceInterface, t target, p *publisher) error {
	live, err := client.Get(ctx, t.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		p.found(c.CABundle())
		return nil
	}
	if err != nil {
		return err
	}
	if err := c.sync(ctx, false); err != nil {
		return err
	}
	current := c.current.Load()
	operations, err := current.injectionInto(live, t)
	if err != nil {
		return err
	}
	if len(operations) > 0 {
		if err := patchVersion(ctx, client, live, operations); err != nil {
			return err
		}
	}
	p.found(current.bundle())
	return nil
}

// patchVersion gives a conflict if the object has changed since live was read.
func patchVersion(ctx context.Context, client dynamic.ResourceInterface, live *unstructured.Unstructured, operations []match.Operation) error {
	pin := match.Operation{Op: "add", Path: "/metadata/resourceVersion", Value: live.GetResourceVersion()}
	patch, err := json.Marshal(append(operations, pin))
	if err != nil {
		return err
	}
	_, err = client.Patch(ctx, live.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager + "-ca"})
	return err
}

// injectionInto returns the JSON patch that gives the bundle to each part of live that
// calls this certificate's server.
func (m material) injectionInto(live *unstructured.Unstructured, t target) (operations []match.Operation, _ error) {
	bundle := base64.StdEncoding.EncodeToString(m.bundle())
	var otherHosts []string
	holders := t.holders(live.Object)
	for _, path := range holders {
		holder, _ := path.Get(live.Object)
		var client registrationv1.WebhookClientConfig // an APIService's spec has these fields too
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(tree.Map(holder), &client); err != nil {
			return nil, err
		}
		host := hostOf(serverOf(client))
		switch {
		case m.lacks(host):
			otherHosts = append(otherHosts, host)
		case tree.Map(holder)["caBundle"] != bundle:
			operations = append(operations, match.Operation{Op: "add", Path: path.Pointer() + "/caBundle", Value: bundle})
		}
	}
	if len(holders) > 0 && len(otherHosts) == len(holders) {
		return nil, fmt.Errorf("it calls %q, which CertificateConfig.Hosts lacks", otherHosts[0])
	}
	return operations, nil
}
