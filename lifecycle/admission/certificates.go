package admission

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/redact"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

const (
	// fieldManager writes everything that this package stores.
	fieldManager = "kubekeep-admission"
	formatLabel  = "admission.kubekeep/tls-format"
	format       = "v1"
)

// CertificateConfig describes [Certificates].
type CertificateConfig struct {
	Client kubernetes.Interface
	// Namespace and Secret name the Secret. One that this package did not make
	// gives ensure.ErrNotOwned.
	Namespace, Secret string
	// Hosts are the DNS names and IP addresses that callers use, such as
	// name.namespace.svc for a Service.
	Hosts []string
	// Lifetime is that of each CA and its certificate, which are renewed when
	// two thirds of it are gone. Zero means a year.
	Lifetime time.Duration
	// Overlap is how long a new CA is trusted before it is used, and the old one
	// after. Zero means ten minutes. It must be under a sixth of Lifetime.
	Overlap time.Duration
	// Inject names other objects whose caBundle is to be kept current.
	Inject Injection
}

func (c CertificateConfig) validate() error {
	switch {
	case c.Client == nil:
		return errors.New("CertificateConfig.Client is nil")
	case len(c.Hosts) == 0:
		return errors.New("CertificateConfig.Hosts is empty")
	case c.Overlap < 0 || c.Overlap >= c.Lifetime/6:
		return errors.New("CertificateConfig.Overlap is not between zero and a sixth of Lifetime")
	}
	errs := []error{
		invalid("CertificateConfig.Namespace", validation.IsDNS1123Label(c.Namespace)),
		invalid("CertificateConfig.Secret", validation.IsDNS1123Subdomain(c.Secret)),
	}
	errs = append(errs, c.Inject.validate())
	for _, host := range c.Hosts {
		if net.ParseIP(host) == nil {
			errs = append(errs, invalid(fmt.Sprintf("CertificateConfig.Hosts: %q", host), validation.IsDNS1123Subdomain(host)))
		}
	}
	return errors.Join(errs...)
}

// Certificates keeps a CA and a serving certificate in a Secret that all
// replicas share, and renews them without a failed call. It is a lifecycle.Worker.
type Certificates struct {
	worker
	config    CertificateConfig
	secrets   typedcorev1.SecretInterface
	startedAt time.Time
	current   atomic.Pointer[material]
	// changed tells the timer that the material has.
	changed chan struct{}

	keeper *keeper.Keeper
	// injectors keep the objects of config.Inject.
	injectors []*keeper.Keeper
	// publishers is the set of *publisher that a rotation waits for.
	publishers sync.Map

	// busy is full during each read and write of the Secret. Unlike a wait for a mutex, a
	// wait for it ends with its context, as a stop needs when the API server is silent.
	busy chan struct{}
}

// publisher puts the CA bundle where callers look for it.
type publisher struct {
	// poke has it do so soon.
	poke func()
	last atomic.Pointer[publication]
}

// publication is the CA bundle that a publisher has found in place, and since when.
type publication struct {
	bundle []byte
	since  time.Time
}

func (p *publisher) found(bundle []byte) {
	if !p.hasPublished(bundle, 0) {
		p.last.Store(&publication{bundle, time.Now()})
	}
}

func (p *publisher) hasPublished(bundle []byte, atLeast time.Duration) bool {
	last := p.last.Load()
	return last != nil && bytes.Equal(last.bundle, bundle) && time.Since(last.since) >= atLeast
}

// addPublisher has rotations wait for p until owner stops.
func (c *Certificates) addPublisher(p *publisher, owner *lifecycle.Catacomb) error {
	c.publishers.Store(p, nil)
	p.poke() // for a rotation that began just now
	return owner.Defer(func() error {
		c.publishers.Delete(p)
		return nil
	})
}

// StartCertificates returns once there is a certificate to serve.
func StartCertificates(ctx context.Context, config CertificateConfig) (*Certificates, error) {
	config.Lifetime = cmp.Or(config.Lifetime, 365*24*time.Hour)
	config.Overlap = cmp.Or(config.Overlap, 10*time.Minute)
	if err := config.validate(); err != nil {
		return nil, fmt.Errorf("start certificates: %w", err)
	}
	config.Hosts = slices.Clone(config.Hosts)
	c := &Certificates{
		config:    config,
		secrets:   config.Client.CoreV1().Secrets(config.Namespace),
		startedAt: time.Now(),
		changed:   make(chan struct{}, 1),
		busy:      make(chan struct{}, 1),
	}
	var err error
	if c.worker, err = startWorker(ctx, lifecycle.Plan{Name: "certificates " + config.Secret}, c.setUp); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Certificates) setUp(ctx context.Context, catacomb *lifecycle.Catacomb) error {
	refresh := func(ctx context.Context) error { return c.sync(ctx, false) }
	if err := refresh(ctx); err != nil {
		return err
	}
	var err error
	c.keeper, err = startKeeper(ctx, catacomb, keeper.Config{Name: "secret", Watch: []keeper.Source{keeper.Object(c.secrets, c.config.Secret)}, Ensure: refresh})
	if err != nil {
		return err
	}
	if err := c.keeper.WaitReady(ctx); err != nil {
		return err
	}
	for _, target := range c.config.Inject.targets() {
		if err := c.startInjector(ctx, catacomb, target); err != nil {
			return err
		}
	}
	return catacomb.Go("renewal", c.renewWhenDue)
}

func (c *Certificates) renewWhenDue(ctx context.Context) error {
	for {
		// A step that is overdue waits for a webhook configuration; look again soon.
		delay := max(time.Until(c.current.Load().dueAt()), c.config.Overlap/10)
		select {
		case <-ctx.Done():
			return nil
		case <-c.changed:
		case <-time.After(delay):
			c.keeper.Poke()
		}
	}
}

// TLSConfig returns a server configuration that always has the current certificate.
func (c *Certificates) TLSConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &c.current.Load().parsed, nil
	}}
}

// CABundle returns the CAs that callers must trust now: two during a rotation.
func (c *Certificates) CABundle() []byte { return c.current.Load().bundle() }

// Health says why the Secret or an injected CA may be out of date right now, or returns nil.
func (c *Certificates) Health() error {
	errs := []error{c.keeper.Health()}
	for _, injector := range c.injectors {
		errs = append(errs, injector.Health())
	}
	return errors.Join(errs...)
}

// Rotate begins to replace the CA now, unless that is already under way.
func (c *Certificates) Rotate(ctx context.Context) error { return c.sync(ctx, true) }

// sync reads the Secret, takes the step that is due, and serves the result.
func (c *Certificates) sync(ctx context.Context, rotate bool) error {
	overtaken := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, overtaken, func() error { return c.step(ctx, rotate) }); err != nil {
		return fmt.Errorf("keep Secret %s/%s: %w", c.config.Namespace, c.config.Secret, err)
	}
	return nil
}

// step writes by Create and Update, not by apply: each step must build on
// exactly the version that it read.
func (c *Certificates) step(ctx context.Context, rotate bool) error {
	select {
	case c.busy <- struct{}{}:
		defer func() { <-c.busy }()
	case <-ctx.Done():
		return ctx.Err()
	}
	secret, err := c.secrets.Get(ctx, c.config.Secret, metav1.GetOptions{})
	absent := apierrors.IsNotFound(err)
	switch {
	case absent:
		secret = &corev1.Secret{Type: corev1.SecretTypeTLS, Name: c.config.Secret, Labels: map[string]string{formatLabel: format}}
	case err != nil:
		return err
	case !isOwn(secret):
		return fmt.Errorf("%w: it lacks the label %s=%s", ensure.ErrNotOwned, formatLabel, format)
	}
	stored := c.materialIn(secret)
	r := rotation{config: c.config, now: time.Now(), forced: rotate, published: c.published(stored.bundle())}
	next, err := r.next(stored)
	if err != nil {
		return err
	}
	data := next.data()
	if absent || secret.Labels[formatLabel] != format || !maps.EqualFunc(data, secret.Data, bytes.Equal) {
		if err := c.store(ctx, secret, data, absent); err != nil {
			return err
		}
	}
	c.adopt(next)
	return nil
}

// materialIn falls back on what is being served if the Secret was deleted or damaged, as
// callers still trust that.
func (c *Certificates) materialIn(secret *corev1.Secret) material {
	stored, err := parseMaterial(secret.Data)
	if err != nil {
		return ptr.Deref(c.current.Load(), material{})
	}
	return stored
}

// isOwn also knows a Secret that has lost its label, by the manager that wrote it.
func isOwn(secret *corev1.Secret) bool {
	stated, labelled := secret.Labels[formatLabel]
	return stated == format || (!labelled && object.WrittenBy(secret, fieldManager))
}

// store keeps the keys out of what the server or a webhook says of the write.
func (c *Certificates) store(ctx context.Context, stored *corev1.Secret, data map[string][]byte, absent bool) error {
	next := stored.DeepCopy()
	next.Data = data
	next.Labels = labels.Merge(next.Labels, labels.Set{formatLabel: format})
	encoded, err := json.Marshal(next)
	if err != nil {
		return err
	}
	ctx = redact.Knowing(ctx, func() []object.Object { return []object.Object{stored, next} })
	client := remote.Adapt[*corev1.Secret](c.secrets)
	if absent {
		_, err = client.Create(ctx, encoded, metav1.CreateOptions{FieldManager: fieldManager})
	} else {
		_, err = client.Update(ctx, next.Name, encoded, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	return redact.Error(err, stored, next)
}

// published reports whether the API servers have had time to load bundle. A
// process that has just started cannot tell, as its webhooks are yet to attach.
func (c *Certificates) published(bundle []byte) bool {
	if time.Since(c.startedAt) < c.config.Overlap {
		return false
	}
	for p := range c.publishers.Range {
		if !p.(*publisher).hasPublished(bundle, c.config.Overlap/2) {
			return false
		}
	}
	return true
}

func (c *Certificates) adopt(next material) {
	last := c.current.Swap(&next)
	if last != nil && bytes.Equal(last.bundle(), next.bundle()) {
		return
	}
	for p := range c.publishers.Range {
		p.(*publisher).poke()
	}
	select {
	case c.changed <- struct{}{}:
	default:
	}
}
