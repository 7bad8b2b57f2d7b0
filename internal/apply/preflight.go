package apply

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/simulate"
)

// Preflight finds what in the body itself would make a write fail: its metadata,
// its size, an unknown field or a repeated list key. Where client-go's schema
// cannot clear the body, it asks the server, if askServer is set.
func (j *Job) Preflight(ctx context.Context, exists, askServer bool) error {
	if err := j.checkOnce(); err != nil {
		return err
	}
	data, err := j.encode(j.content, nil)
	if err != nil {
		return err
	}
	if !askServer || j.GVK.GroupKind() == kinds.CRD { // a CRD is slow to send twice
		return nil
	}
	if kinds.BuiltIn(j.GVK) {
		sent, err := Decode[*unstructured.Unstructured](data)
		if err != nil || simulate.Fits(sent) {
			return err
		}
	}
	return j.redact(j.checkSchema(ctx, exists))
}

// checkSchema has the server fit the body to its schema, and go no further: it
// refuses to create an object with a UID just before it would call webhooks, which
// may be slow or down.
func (j *Job) checkSchema(ctx context.Context, exists bool) error {
	name := j.Name
	if exists {
		name = "kubekeep-schema-check"
	}
	data, err := j.encode(j.content, map[string]string{"name": name, "uid": "schema-check"})
	if err != nil {
		return err
	}
	_, err = j.Client.Patch(ctx, name, types.ApplyPatchType, data, metav1.PatchOptions{
		FieldManager: j.Owner, DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationIgnore,
	})
	if !await.IsSchemaRefusal(err) {
		return nil
	}
	if j.CreateOnly && strings.Contains(err.Error(), "duplicate entries for key") { // only an apply minds them
		return nil
	}
	return err
}
