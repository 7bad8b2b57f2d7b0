package main

import (
	"context"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/demo"
)

func Example() {
	if err := run(context.Background(), demo.InMemory(), os.Stdout); err != nil {
		panic(err)
	}
	// Output:
	// registered
	// web:1: admitted with the sidecar proxy and the label app.kubernetes.io/name=shop
	// web:latest: admission webhook "example-validator.admission.kubekeep" denied the request: container web must name a version
}

func TestItLeavesNothingBehind(t *testing.T) {
	cluster := demo.InMemory()
	require.NoError(t, run(t.Context(), cluster, io.Discard))
	for _, resource := range []schema.GroupVersionResource{
		{Version: "v1", Resource: "secrets"},
		{Version: "v1", Resource: "serviceaccounts"},
		{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"},
		{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "mutatingwebhookconfigurations"},
		{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"},
	} {
		left, err := cluster.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Empty(t, left.Items, resource.Resource)
	}
}
