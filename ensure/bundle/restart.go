package bundle

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

const (
	// configAnnotation is the digest, in a pod template, of the members that it refers to.
	configAnnotation = "kubekeep/config"
	// baselineAnnotation holds that digest on the workload itself while its Pods are older
	// than the option. A change to their template would restart them for nothing.
	baselineAnnotation = "kubekeep/config-baseline"
)

func isConfig(m *member) bool {
	return m.place.GroupKind() == kinds.ConfigMap || m.place.GroupKind() == kinds.Secret
}

// restarts reports whether the member replaces its Pods when their template changes.
func restarts(m *member) bool {
	gk := m.place.GroupKind()
	return gk == kinds.Deployment || gk == kinds.StatefulSet || gk == kinds.DaemonSet
}

// configOf returns the members that a workload's Pods read, if they are to restart.
func (in *install) configOf(m *member) []*member {
	if !in.options.restartOnChange || !restarts(m) {
		return nil
	}
	in.indexConfig.Do(func() {
		in.config = map[identity]*member{}
		for _, config := range filter(in.located, isConfig) {
			in.config[config.identity()] = config
		}
	})
	var found []*member
	for _, ref := range m.job.Body.ReferencedConfig() {
		if config := in.config[identity{ref.Kind, m.place.Namespace, ref.Name}]; config != nil && isKeptAhead(config, m) {
			found = append(found, config)
		}
	}
	return found
}

// isKeptAhead reports whether config is a member in its final state by the workload's turn.
// A digest of any other would change in the next call.
func isKeptAhead(config, workload *member) bool {
	absent := config.leftAlone && config.live == nil
	return !absent && !config.isLeftToOthers() && !config.wave.after(workload.wave)
}

// stampPods builds a workload's body again, with the digest of its config as last seen.
// It goes by the live values, as a given one that is Initial may differ on each call.
func (in *install) stampPods(m *member) error {
	config := in.configOf(m)
	if len(config) == 0 {
		return nil
	}
	digests := map[string]any{}
	for _, c := range config {
		if c.live == nil {
			return fmt.Errorf("its Pods read %s, which could not be written or read", c.ref())
		}
		live := c.live
		if c.job.Settings.DryRun && !m.job.Settings.DryRun && c.written() { // a preview must restart nothing
			live = c.outcome.Before
		}
		if live == nil {
			continue
		}
		salt := live.GetAnnotations()[saltAnnotation]
		if salt == "" && c.ref().IsSecret() && !m.job.Settings.DryRun {
			return fmt.Errorf("its Pods read %s, which could not be annotated", c.ref())
		}
		content, err := tree.Observed(live)
		if err != nil {
			return err
		}
		data, err := json.Marshal([]any{content["data"], content["binaryData"]}) // the same, typed or not
		if err != nil {
			return err
		}
		// Without a Secret's salt, a reader of the workload cannot test guesses at its values.
		digest := hmac.New(sha256.New, []byte(salt))
		digest.Write(data)
		digests[c.ref().String()] = digest.Sum(nil)
	}
	digest := tree.Hash(digests)
	if podsPredateOption(m.live, digest, config) {
		return in.buildBody(m, apply.Annotation{Key: baselineAnnotation, Value: digest})
	}
	return in.buildBody(m, apply.Annotation{Key: configAnnotation, Value: digest, OnPods: true})
}

// podsPredateOption reports whether a workload ran without RestartOnChange, and its
// config has stayed the same since.
func podsPredateOption(workload object.Object, digest string, config []*member) bool {
	if workload == nil {
		return false
	}
	if baseline, noted := workload.GetAnnotations()[baselineAnnotation]; noted {
		return baseline == digest
	}
	spec, err := tree.ObservedField(workload, "spec")
	_, stamped, _ := unstructured.NestedString(tree.Map(spec), "template", "metadata", "annotations", configAnnotation)
	return err == nil && !stamped && !slices.ContainsFunc(config, changedData)
}

func changedData(config *member) bool {
	inData := func(change tree.Change) bool { return change.Path[0].Key != "metadata" }
	return config.outcome.Action == ensure.Created || slices.ContainsFunc(config.outcome.Changes, inData)
}

// configIsFinal reports whether the plan leaves a workload's config as it was read.
func (in *install) configIsFinal(m *member) bool {
	return !slices.ContainsFunc(in.configOf(m), func(c *member) bool { return c.inSync == "" || in.needsMark(c) })
}
