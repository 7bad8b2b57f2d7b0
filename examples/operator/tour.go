package main

import (
	"context"
	"fmt"
	"io"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubekeep/kubekeep/ensure/operator"
)

// onFake returns a reconciler on controller-runtime's fake.
func onFake(out io.Writer) (*reconciler, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	// With a mapper the fake serves only the kinds that it lists, so no ServiceMonitor.
	mapper := testrestmapper.TestOnlyStaticRESTMapper(scheme)
	c := fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(mapper).WithStatusSubresource(&Store{}).Build()
	op, err := operator.ForClient(c, owner)
	if err != nil {
		return nil, err
	}
	return newReconciler(c, op, out)
}

func sampleIn(namespace string) (*Store, error) {
	data, err := files.ReadFile("sample.yaml")
	if err != nil {
		return nil, err
	}
	store := &Store{}
	store.Namespace = namespace
	return store, yaml.UnmarshalStrict(data, store)
}

// tour plays both the user and the manager, which reconciles after each change.
func tour(ctx context.Context, namespace string, out io.Writer) error {
	r, err := onFake(out)
	if err != nil {
		return err
	}
	store, err := sampleIn(namespace)
	if err != nil {
		return err
	}
	key := client.ObjectKeyFromObject(store)
	patch := func(text string) error {
		return r.client.Patch(ctx, store, client.RawPatch(types.MergePatchType, []byte(text)))
	}
	for _, step := range []struct {
		title string
		do    func() error
	}{
		{"a Store is created", func() error { return r.client.Create(ctx, store) }},
		{"nothing changes", func() error { return nil }},
		{"a setting changes", func() error { return patch(`{"spec": {"settings": {"COLOUR": "blue"}}}`) }},
		{"the Ingress is switched off", func() error { return patch(`{"spec": {"host": null}}`) }},
		{"the Store is deleted", func() error { return r.client.Delete(ctx, store) }},
	} {
		fmt.Fprintln(out, "#", step.title)
		if err := step.do(); err != nil {
			return err
		}
		if _, err := r.Reconcile(ctx, reconcile.Request{NamespacedName: key}); err != nil {
			return err
		}
	}
	bindings := &rbacv1.ClusterRoleBindingList{}
	if err := r.client.List(ctx, bindings); err != nil {
		return err
	}
	fmt.Fprintln(out, "ClusterRoleBindings left:", len(bindings.Items))
	return nil
}
