package apply

import (
	"context"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// check refuses the metadata and the size that the server would. It costs more
// than a whole comparison, so it is for bodies about to be written.
func (b *Body) check() error {
	if size := tree.TextBytes(b.content); size > maxBodyBytes {
		return tooLarge(size)
	}
	path := field.NewPath("metadata")
	texts := func(key string) map[string]string {
		out := map[string]string{}
		for name, value := range tree.Map(tree.Map(b.content["metadata"])[key]) {
			out[name], _ = value.(string)
		}
		return out
	}
	problems := append(
		metavalidation.ValidateLabels(texts("labels"), path.Child("labels")),
		apivalidation.ValidateAnnotations(texts("annotations"), path.Child("annotations"))...)
	if kinds.HasDNSName(b.Ref.GVK) {
		for _, problem := range apivalidation.NameIsDNSSubdomain(b.Ref.Name, false) {
			problems = append(problems, field.Invalid(path.Child("name"), b.Ref.Name, problem))
		}
	}
	if quirks.DataBytes(b.Ref.GVK.GroupKind(), b.content) > corev1.MaxSecretSize {
		problems = append(problems, field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize))
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(b.Ref.GVK.GroupKind(), b.Ref.Name, problems)
	}
	return nil
}

func tooLarge(size int) error {
	return fmt.Errorf("the object is at least %d bytes of JSON; the limit is %d", size, maxBodyBytes)
}

func (j *Job) checkOnce() error {
	if j.checked {
		return nil
	}
	err := j.Body.check()
	j.checked = err == nil
	return err
}

// Preflight finds what in the body itself would make a write fail: its metadata,
// its size, an unknown field or a repeated list key. Where client-go's schema
// cannot clear the body, it asks the server, if askServer is set.
func (j *Job) Preflight(ctx context.Context, exists, askServer bool) error {
	if err := j.checkOnce(); err != nil {
		return err
	}
	gvk := j.Body.Ref.GVK
	_, err := j.Body.encode(j.Body.content, nil)
	if err != nil || !askServer || gvk.GroupKind() == kinds.CRD { // a CRD is slow to send twice
		return err
	}
	if kinds.BuiltIn(gvk) && simulate.Fits(j.Body.asObject(j.Body.content)) {
		return nil
	}
	return j.redact(j.checkSchema(ctx, exists))
}

// checkSchema has the server fit the body to its schema, and go no further: it
// refuses to create an object with a UID just before it would call webhooks, which
// may be slow or down.
func (j *Job) checkSchema(ctx context.Context, exists bool) error {
	name := j.Body.Ref.Name
	if exists {
		name = "kubekeep-schema-check"
	}
	content := maps.Clone(j.Body.content)
	delete(content, "status") // the write may leave it out
	data, err := j.Body.encode(content, map[string]string{"name": name, "uid": "schema-check"})
	if err != nil {
		return err
	}
	_, err = j.Client.Patch(ctx, name, types.ApplyPatchType, data, metav1.PatchOptions{
		FieldManager: j.Body.owner.name, DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationIgnore,
	})
	if !await.IsSchemaRefusal(err) {
		return nil
	}
	if j.Settings.CreateOnly && strings.Contains(err.Error(), "duplicate entries for key") { // only an apply minds them
		return nil
	}
	return err
}
