package apply

import (
	"encoding/base64"
	"errors"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// Masked stands where a Secret's value would be shown.
const Masked = "(secret)"

// minSecret is the shortest value that redact looks for. Masking shorter ones
// would garble the message, and show which letters they are.
const minSecret = 4

type redacted struct {
	text  string
	cause error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.cause }

// redact masks a Secret's values in err: validation and webhooks may echo them.
func (b *Body) redact(err error) error {
	if err == nil || !b.isSecret() {
		return err
	}
	masker := b.masker()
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

func (b *Body) masker() *strings.Replacer {
	unwrap := func(v any) any {
		if k, ok := v.(kept); ok {
			return k.value
		}
		return v
	}
	var forms []string
	for _, value := range tree.Map(unwrap(b.content["data"])) {
		raw, _ := unwrap(value).([]byte)
		if encoded, ok := unwrap(value).(string); ok {
			raw, _ = base64.StdEncoding.DecodeString(encoded) // CheckTypes has vetted it
		}
		// A value that is also the object's name is no secret, and masking it would say so.
		if plain := string(raw); len(plain) >= minSecret && !strings.Contains(b.String(), plain) {
			quoted := strconv.Quote(plain)
			forms = append(forms, plain, quoted[1:len(quoted)-1], base64.StdEncoding.EncodeToString(raw))
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, Masked)
	}
	return strings.NewReplacer(pairs...)
}
