package apply

import (
	"context"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Preflight finds, before anything is written, what would make Run fail on the
// body itself or on a live object that was seen.
//
// Only the server can judge a custom resource's fields, a field that client-go
// does not know, or a repeated list key. For such a body it makes a dry run, if
// worthTrying says so; bodies with the same outline have the same fields.
func (j *Job) Preflight(ctx context.Context, live Object, worthTrying func(outline string) bool) error {
	if live != nil {
		if err := j.Vet(live); err != nil || j.CreateOnly || len(j.TakeOver) == 0 && j.inSync(live) {
			return err
		}
	}
	if err := j.checkOnce(); err != nil {
		return err
	}
	builtIn := kinds.BuiltIn(j.GVK)
	repeats := builtIn && j.shape != nil && !j.CreateOnly && repeatsKeys(j.content, "")
	if !repeats && (builtIn && !j.unknownFields || !worthTrying(j.GVK.String()+tree.Hash(outline(j.content)))) {
		return nil
	}
	trial, options := *j, *j.Options
	trial.Options, options.DryRun = &options, true
	if _, err := trial.apply(ctx, j.content, nil); await.IsSchemaRefusal(err) {
		return j.redact(err)
	}
	return nil
}

// outline returns a tree without its values.
func outline(v any) any {
	switch v := v.(type) {
	case map[string]any:
		fields := make(map[string]any, len(v))
		for name, child := range v {
			fields[name] = outline(child)
		}
		return fields
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = outline(item)
		}
		return items
	}
	return nil
}

// repeatsKeys reports whether a list has two items that are likely to have the
// same key, as two env entries of one name do.
func repeatsKeys(v any, field string) bool {
	for name, child := range tree.Map(v) {
		if repeatsKeys(child, name) {
			return true
		}
	}
	seen := map[string]bool{}
	for _, item := range tree.List(v) {
		list := ownedList{keyFields: []string{"name"}}
		switch {
		case repeatsKeys(item, ""):
			return true
		case field == "ports":
			list.keyFields = []string{"port", "containerPort", "protocol"}
		case field == "volumeMounts":
			list.keyFields = []string{"mountPath"}
		case tree.Map(item)["name"] == nil:
			continue
		}
		id := list.id(item)
		if seen[id] {
			return true
		}
		seen[id] = true
	}
	return false
}
