package remote

import (
	"context"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/redact"
)

// ForSecrets returns a client of Secrets whose writes let no warning quote one.
func ForSecrets(c Client) Client { return masking{Client: c} }

type masking struct {
	Client
	// anyKind means that the objects may or may not be Secrets.
	anyKind bool
}

func (m masking) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	return m.write(ctx, "", func(ctx context.Context) (object.Object, error) { return m.Client.Create(ctx, data, opts) })
}

func (m masking) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	return m.write(ctx, name, func(ctx context.Context) (object.Object, error) { return m.Client.Update(ctx, name, data, opts) })
}

func (m masking) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	return m.write(ctx, name, func(ctx context.Context) (object.Object, error) { return m.Client.Patch(ctx, name, pt, data, opts) })
}

func (m masking) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	_, err := m.write(ctx, name, func(ctx context.Context) (object.Object, error) { return nil, m.Client.Delete(ctx, name, opts) })
	return err
}

func (m masking) write(ctx context.Context, name string, request func(context.Context) (object.Object, error)) (object.Object, error) {
	holding, warnings := redact.Hold(ctx)
	reply, err := request(holding)
	warnings.Release(func() func(string) string {
		known := redact.Known(ctx)
		switch {
		case known != nil && !apierrors.IsConflict(err): // after a conflict, the stored values are others
			return redact.Masker(append(known, reply)...).Replace
		case known != nil || !m.anyKind || m.mayBeSecret(ctx, name, reply, err):
			return func(string) string { return redact.Withheld }
		}
		return func(text string) string { return text }
	})
	return reply, err
}

// mayBeSecret goes by the server's answers, as a dynamic client does not tell its kind.
func (m masking) mayBeSecret(ctx context.Context, name string, reply object.Object, err error) bool {
	if reply == nil && name != "" {
		reply, err = m.Get(logr.NewContext(ctx, logr.Discard()), name) // it would repeat a deprecation
	}
	if reply != nil {
		gvk, _ := object.KindOf(reply) // a Secret's is known
		return gvk.GroupKind() == kinds.Secret
	}
	details := Details(err)
	return details.Group == "" && slices.Contains([]string{"", "secret", "secrets"}, strings.ToLower(details.Kind))
}
