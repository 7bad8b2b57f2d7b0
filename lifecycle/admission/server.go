package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/kubekeep/kubekeep/lifecycle"
)

// ReadyPath is where a [Server] mounts its ReadyHandler, for an HTTPS readiness probe.
const ReadyPath = "/readyz"

// shutdownTimeout is how long the calls under way get after the drain. With the default
// drain and the requests of a stop, it fits a Pod's 30 seconds of grace.
const shutdownTimeout = 15 * time.Second

// Server is one replica of a webhook server: its certificates, its listener and its
// webhooks. It is a lifecycle.Worker.
type Server struct {
	worker
	config       ServerConfig
	mux          ServeMux
	listener     net.Listener
	certificates *Certificates
	webhooks     []*Webhook
	sweeper      *sweeper

	ready atomic.Bool
}

// Serve starts an HTTPS server, registers its webhooks, and keeps them and its certificate
// until Kill. It removes the webhooks of the same Service that no live replica wants. If
// it fails, it takes back what it registered. ctx bounds the start only, and its logger
// gets the server's log.
//
// A new webhook that other live replicas lack is registered only once the API server
// reaches a replica that has it, which may be after Serve returns.
//
// On Kill the server stops being ready, and each webhook leaves as [Start] describes. It
// then serves on for Drain, and has each caller close its connection.
func Serve(ctx context.Context, config ServerConfig) (*Server, error) {
	s := &Server{config: config, listener: config.Listener}
	err := config.validate()
	if err == nil {
		period := cmp.Or(config.Drain, defaultDrain)
		plan := lifecycle.Plan{Name: "webhook server", StopTimeout: period + 30*time.Second}
		s.worker, err = startWorker(ctx, plan, s.setUp)
	}
	if err != nil {
		if s.listener != nil {
			_ = s.listener.Close() // the server may have already
		}
		return nil, fmt.Errorf("serve webhooks: %w", err)
	}
	return s, nil
}

// setUp starts each part after what it needs, and the catacomb stops them in reverse.
func (s *Server) setUp(ctx context.Context, c *lifecycle.Catacomb) (err error) {
	if s.listener == nil {
		if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", s.config.Addr); err != nil {
			return err
		}
	}
	if s.certificates, err = StartCertificates(ctx, s.config.certificates()); err != nil {
		return err
	}
	if err := c.Add(s.certificates); err != nil {
		return err
	}
	if err := s.mount(c); err != nil {
		return err
	}
	if err := c.Go("https", s.serve); err != nil {
		return err
	}
	if err := c.Defer(func() error { return s.leave(context.WithoutCancel(ctx)) }); err != nil {
		return err
	}
	for _, w := range s.webhooks {
		if err := w.join(ctx, c); err != nil {
			return fmt.Errorf("webhook %q: %w", w.config.Name, err)
		}
	}
	if len(s.webhooks) == 0 {
		if err := s.holdLease(ctx, c); err != nil {
			return err
		}
	}
	s.sweeper = newSweeper(s.location())
	if err := s.sweeper.start(ctx, c); err != nil {
		return err
	}
	for _, w := range s.webhooks {
		w.started.Store(true)
	}
	s.ready.Store(true)
	return nil
}

// holdLease shows a replica without webhooks to a release that adds the first.
func (s *Server) holdLease(ctx context.Context, c *lifecycle.Catacomb) error {
	config := s.location()
	config.Name = "webhook-server"
	roster := newRoster(config, newInstall(config).id(), "", s.mux.replicaName())
	err := c.Defer(func() error {
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		return roster.leave(leaving)
	})
	if err != nil {
		return err
	}
	if err := roster.join(ctx); err != nil {
		return err
	}
	return c.Go("lease", func(ctx context.Context) error { return roster.keep(ctx, func() {}) })
}

// location is a config that says only where the server is.
func (s *Server) location() Config {
	var first Config
	if len(s.config.Webhooks) > 0 {
		first.Port = s.config.Webhooks[0].Port
	}
	return s.config.webhook(first, &s.mux, nil)
}

func (s *Server) mount(c *lifecycle.Catacomb) error {
	for _, given := range s.config.Webhooks {
		w, err := newWebhook(s.config.webhook(given, &s.mux, s.certificates))
		if err != nil {
			return err
		}
		if err := w.mount(c); err != nil {
			return fmt.Errorf("webhook %q: %w", given.Name, err)
		}
		s.webhooks = append(s.webhooks, w)
	}
	for path, handler := range s.config.Handlers {
		if err := s.mux.AddHandler(http.MethodPost, path, observed(path, handler, s.config.Observe)); err != nil {
			return fmt.Errorf("ServerConfig.Handlers: %w", err)
		}
	}
	return s.mux.AddHandler(http.MethodGet, ReadyPath, s.ReadyHandler())
}

func (s *Server) serve(ctx context.Context) error {
	logger := logr.FromContextOrDiscard(ctx)
	values := context.WithoutCancel(ctx) // a stop must not cancel the calls under way
	server := &http.Server{
		Handler:           &s.mux,
		TLSConfig:         s.certificates.TLSConfig(),
		BaseContext:       func(net.Listener) context.Context { return values },
		ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(logger), slog.LevelInfo),
		ReadHeaderTimeout: 30 * time.Second,
		ReadTimeout:       time.Minute,
		// Above the API server's 90 seconds: a call fails if we close just as it is sent.
		IdleTimeout: 5 * time.Minute,
	}
	served := make(chan error, 1)
	go func() { served <- server.ServeTLS(s.listener, "", "") }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(values, shutdownTimeout)
	defer cancel()
	err := server.Shutdown(grace)
	if err != nil {
		err = errors.Join(fmt.Errorf("calls were cut off: %w", err), server.Close())
	}
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		return errors.Join(err, serveErr)
	}
	return err
}

// leave does not drain after a failed start unless a webhook was registered.
func (s *Server) leave(ctx context.Context) error {
	s.ready.Store(false)
	return s.mux.drain.stop(ctx, s.location().Drain, s.webhooks...)
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Certificates returns the server's, as for Rotate. The server stops them.
func (s *Server) Certificates() *Certificates { return s.certificates }

// Probe is [Webhook.Probe] for each webhook that has Config.Probe. It fails if none has.
func (s *Server) Probe(ctx context.Context) error {
	err := errors.New("probe webhooks: none has Config.Probe set")
	for _, w := range s.webhooks {
		if !w.config.Probe {
			continue
		}
		if err = w.Probe(ctx); err != nil {
			break
		}
	}
	return err
}

// Health says why the certificate or a registration may be wrong right now, or returns nil.
func (s *Server) Health() error {
	errs := []error{s.certificates.Health(), s.sweeper.health()}
	for _, w := range s.webhooks {
		errs = append(errs, w.Health())
	}
	return errors.Join(errs...)
}

// ReadyHandler answers 200 while the server serves and is not stopping, whatever the
// state of the API server, and otherwise 503. It suits a readiness probe.
func (s *Server) ReadyHandler() http.Handler {
	return statusHandler(func() error {
		if !s.ready.Load() {
			return errors.New("the server is starting or stopping")
		}
		return nil
	})
}

// HealthHandler answers 200, or 503 with the text of [Server.Health]. It is for
// monitoring, and not for a probe: all replicas fail it while the API server is down.
func (s *Server) HealthHandler() http.Handler { return statusHandler(s.Health) }

func statusHandler(check func() error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}
