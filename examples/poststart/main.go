// Poststart creates a default custom resource when a service starts. It retries
// until the CRD is served, and never overwrites what the user made of it.
package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/demo"
)

//go:embed *.yaml
var files embed.FS

func main() { demo.Main(run) }

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) (err error) {
	objects, err := manifest.Load(files, "crd.yaml", "default.yaml")
	if err != nil {
		return err
	}
	crd := objects[0]
	policy := objects[1]
	crds := ensure.Dynamic(cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}))
	policies := ensure.Dynamic(cluster.Dynamic.Resource(policy.GroupVersionKind().GroupVersion().WithResource("policies")).Namespace(cluster.Namespace))

	// This stands for an installer that is slower than the service.
	removeCRD := func() error { return nil }
	var installErr error
	installCRD := sync.OnceFunc(func() {
		fmt.Fprintln(out, "the CRD is not served yet; retrying")
		_, removeCRD, installErr = ensure.Ensure(ctx, crds, "installer", crd, ensure.CreateOnly())
	})
	defer func() { err = errors.Join(err, installErr, removeCRD()) }()
	notServed := func(err error) bool {
		installCRD()
		return apierrors.IsNotFound(err) && installErr == nil
	}

	postStart := func() error {
		backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Cap: 5 * time.Second, Steps: 30}
		result, _, err := ensure.Ensure(ctx, policies, "poststart", policy, ensure.CreateOnly(), ensure.Retry(backoff, notServed))
		if err == nil {
			fmt.Fprintln(out, "default policy:", result.Action, result.Object.Object["spec"])
		}
		return err
	}
	if err := postStart(); err != nil {
		return err
	}

	edit := []byte(`{"spec": {"retentionDays": 7}}`)
	if _, err := policies.Patch(ctx, policy.GetName(), types.MergePatchType, edit, metav1.PatchOptions{FieldManager: "user"}); err != nil {
		return err
	}
	fmt.Fprintln(out, "the user edits it, and the service restarts")
	return postStart()
}
