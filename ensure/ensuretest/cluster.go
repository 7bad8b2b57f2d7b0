// Package ensuretest makes client-go's fakes behave like an API server.
//
// [New] gives an in-memory cluster; [Install] upgrades a fake that a test
// already has. Either assigns UIDs, resourceVersions and generations, and
// honours server-side apply, preconditions, dry runs, finalizers, selectors and
// the status subresource. It checks metadata and the commonest immutable
// fields. It sets no defaults, runs no controllers or admission, collects no
// garbage, and needs no Namespace to exist.
//
// Reactors that a test prepends afterwards run first, so they can inject errors.
package ensuretest

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Cluster is one in-memory store behind several clients. It serves the built-in
// kinds, those of its CustomResourceDefinitions, and those given to
// [Server.AddKind]. It starts no goroutine and needs no closing.
type Cluster struct {
	*Server
	// Client's reactors and actions cover Dynamic's requests too.
	Client  *fake.Clientset
	Dynamic dynamic.Interface
	Mapper  meta.RESTMapper
	// Bundles is the cluster to pass to package bundle.
	Bundles *bundle.Cluster
}

// New returns a cluster that holds copies of objects. Like client-go's
// constructors, it panics if one of them is invalid.
func New(objects ...runtime.Object) *Cluster {
	client := fake.NewClientset()
	server := Install(client, nil)
	for _, obj := range objects {
		if err := server.seed(obj); err != nil {
			panic(fmt.Errorf("ensuretest: %w", err))
		}
	}
	c := &Cluster{Server: server, Client: client, Dynamic: dynamicView{client, server}, Mapper: mapper{server.catalogue}}
	c.Bundles = bundle.NewCluster(c.Dynamic, c.Mapper)
	return c
}

// dynamicView makes a dynamic fake for each resource asked for, because one
// must know all its kinds from the start.
type dynamicView struct {
	client *fake.Clientset
	server *Server
}

// IsWatchListSemanticsUnSupported tells informers to list first, as fakes do.
func (dynamicView) IsWatchListSemanticsUnSupported() bool { return true }

func (v dynamicView) Resource(gvr schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	view := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{gvr: "AnyList"})
	view.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		mapping, served := v.server.catalogue.byResource(gvr)
		if !served {
			return true, nil, unserved(action)
		}
		result, err := v.client.Invokes(action, nil)
		if err != nil || result == nil {
			return true, nil, err
		}
		result, err = untyped(result, mapping.GroupVersionKind)
		return true, result, err
	})
	view.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		if _, served := v.server.catalogue.byResource(gvr); !served {
			return true, nil, unserved(action)
		}
		w, err := v.client.InvokesWatch(untypedWatch{action.(clienttesting.WatchActionImpl)})
		return true, w, err
	})
	return view.Resource(gvr)
}

// untypedWatch asks the typed fake for unstructured events.
type untypedWatch struct{ clienttesting.WatchActionImpl }

func (a untypedWatch) DeepCopy() clienttesting.Action {
	return untypedWatch{a.WatchActionImpl.DeepCopy().(clienttesting.WatchActionImpl)}
}

func untyped(result runtime.Object, gvk schema.GroupVersionKind) (runtime.Object, error) {
	if obj, ok := result.(object.Object); ok {
		return object.Unstructured(obj, gvk)
	}
	if list, ok := result.(*unstructured.UnstructuredList); ok {
		return list, nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(result)
	list := &unstructured.UnstructuredList{}
	list.SetUnstructuredContent(content)
	list.SetGroupVersionKind(listKind(gvk))
	for i := range list.Items {
		list.Items[i].SetGroupVersionKind(gvk)
	}
	return list, err
}

func listKind(gvk schema.GroupVersionKind) schema.GroupVersionKind {
	gvk.Kind += "List"
	return gvk
}
