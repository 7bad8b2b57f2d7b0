package main

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/demo"
)

// vandalise deletes the first member and takes the labels off the last, and waits for
// each repair.
func vandalise(ctx context.Context, cluster demo.Cluster, changed <-chan bundle.Report) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	next := func() (bundle.Report, error) {
		select {
		case report := <-changed:
			return report, nil
		case <-ctx.Done():
			return bundle.Report{}, ctx.Err()
		}
	}
	installed, err := next()
	if err != nil {
		return err
	}
	first := installed.Changes[0]
	last := installed.Changes[len(installed.Changes)-1]
	if err := clientOf(cluster, first).Delete(ctx, first.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if _, err := next(); err != nil {
		return err
	}
	if _, err := clientOf(cluster, last).Patch(ctx, last.Name, types.MergePatchType, []byte(`{"metadata": {"labels": null}}`), metav1.PatchOptions{}); err != nil {
		return err
	}
	_, err = next()
	return err
}

func clientOf(cluster demo.Cluster, member bundle.Change) dynamic.ResourceInterface {
	mapping, _ := cluster.Memory.Mapper.RESTMapping(member.GVK.GroupKind(), member.GVK.Version) // it was just installed
	return cluster.Dynamic.Resource(mapping.Resource).Namespace(member.Namespace)
}
