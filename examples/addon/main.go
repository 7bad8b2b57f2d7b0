// Addon keeps a directory of manifests installed. It repairs any edit or deletion at
// once, and makes no request in between.
//
//	addon [-kubeconfig K] [-namespace NS] [-dir DIR]
//
// With no -dir it installs the manifests that it embeds. In memory it then plays the
// vandal and ends; on a real cluster it runs until it is stopped.
package main

import (
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

//go:embed manifests
var embedded embed.FS

func main() {
	dir := flag.String("dir", "", "install the manifests in this `directory`")
	demo.Main(func(ctx context.Context, cluster demo.Cluster, out io.Writer) error {
		var files fs.FS = embedded
		if *dir != "" {
			if _, err := os.Stat(*dir); err != nil { // a DirFS would not name it
				return err
			}
			files = os.DirFS(*dir)
		}
		return run(ctx, cluster, files, out)
	})
}

func run(ctx context.Context, cluster demo.Cluster, files fs.FS, out io.Writer) error {
	objects, err := manifest.Load(files)
	if err != nil {
		return err
	}
	bundles, err := cluster.Bundles()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watched := bundles.Watch(ctx)
	id := bundle.ID{Namespace: cluster.Namespace, Name: "addon"}

	changed := make(chan bundle.Report, 1)
	k, err := keeper.Start(ctx, keeper.Config{
		Name:  "addon",
		Watch: []keeper.Source{keeper.Bundle(watched, id)},
		Ensure: func(ctx context.Context) error {
			call, cancel := context.WithTimeout(ctx, 5*time.Minute) // a stuck hook must not hold up repairs
			defer cancel()
			report, _, err := bundle.Ensure(call, watched, id, objects, bundle.Prune(), bundle.RestartOnChange())
			if err != nil && ctx.Err() == nil {
				fmt.Fprintln(out, "will try again:", err)
			} else if err == nil && report.Count(ensure.Created, ensure.Updated, bundle.Deleted) > 0 {
				fmt.Fprintln(out, report)
				select {
				case changed <- report:
				default: // only the vandal listens
				}
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	if cluster.Memory != nil {
		err = vandalise(ctx, cluster, changed)
	} else {
		<-ctx.Done()
	}
	k.Kill() // the objects stay; bundle.Delete would remove them
	return errors.Join(err, k.Wait())
}
