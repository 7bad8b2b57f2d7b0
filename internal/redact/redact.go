// Package redact keeps a Secret's values out of errors and warnings. Validation and webhooks
// may quote the values that were sent, the stored ones, and those of kubectl's annotation.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Mask stands where a Secret's value would be shown.
const Mask = "(secret)"

// minLength is the shortest value that is looked for. Masking shorter ones would
// garble the message, and show which letters they are.
const minLength = 4

type redacted struct {
	text  string
	cause error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.cause }

// Error masks in err the values of those of the objects that are Secrets.
func Error(err error, objects ...object.Object) error {
	if err == nil {
		return nil
	}
	return mask(err, Masker(objects...))
}

// Masker masks the values of those of the objects that are Secrets.
func Masker(objects ...object.Object) *strings.Replacer {
	var forms []string
	for _, obj := range objects {
		for _, value := range valuesOf(obj) {
			// A value that is also the object's name is no secret, and masking it would say so.
			named := strings.Contains(kinds.Describe(kinds.Secret.Kind, obj.GetNamespace(), obj.GetName()), value)
			if len(value) >= minLength && !named {
				forms = append(forms, formsOf(value)...)
			}
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, Mask)
	}
	return strings.NewReplacer(pairs...)
}

func valuesOf(obj object.Object) (values []string) {
	if object.IsNil(obj) {
		return nil
	}
	if gvk, err := object.KindOf(obj); err != nil || gvk.GroupKind() != kinds.Secret {
		return nil
	}
	secret, _ := object.As[*corev1.Secret](obj, schema.GroupVersionKind{}) // as far as it converts
	if secret == nil {
		return nil
	}
	var lastApplied corev1.Secret
	_ = json.Unmarshal([]byte(secret.Annotations[corev1.LastAppliedConfigAnnotation]), &lastApplied) // likewise
	for _, s := range []*corev1.Secret{secret, &lastApplied} {
		for _, value := range s.Data {
			values = append(values, string(value))
		}
		values = slices.AppendSeq(values, maps.Values(s.StringData))
	}
	return values
}

// formsOf returns the ways in which a program is likely to print a value.
func formsOf(value string) []string {
	inner := func(enclosed string) string { return enclosed[1 : len(enclosed)-1] }
	inJSON, _ := json.Marshal(value) // any string has a JSON form
	return []string{
		value, inner(strconv.Quote(value)), inner(string(inJSON)), inner(fmt.Sprintf("%d", []byte(value))),
		base64.StdEncoding.EncodeToString([]byte(value)),
	}
}

func mask(err error, masker *strings.Replacer) error {
	text := masker.Replace(err.Error())
	if text == err.Error() {
		return err
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return &redacted{text, err}
	}
	clean := status.ErrStatus.DeepCopy()
	clean.Message = masker.Replace(clean.Message)
	if clean.Details != nil {
		for i := range clean.Details.Causes {
			clean.Details.Causes[i].Message = masker.Replace(clean.Details.Causes[i].Message)
		}
	}
	return &redacted{text, &apierrors.StatusError{ErrStatus: *clean}}
}
