// Package hooktest runs TLS webhooks on loopback for tests and benchmarks.
package hooktest

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"time"

	"github.com/kubekeep/kubekeep/internal/pki"
)

// ServiceHost is the Service name in every certificate, beside the loopback ones.
const ServiceHost = "hook.shop.svc"

// UID is the one that [Allow] answers with.
const UID = "705ab4f5-6393-11e8-b7cc-42010a800002"

// Allow reads the request and allows it.
func Allow(w http.ResponseWriter, r *http.Request) { Reply(`"uid":"`+UID+`","allowed":true`)(w, r) }

// Reply answers with a v1 review whose response has these members.
func Reply(members string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{`, members, `}}`)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// NewCA returns a fresh authority.
func NewCA() pki.Pair { return must(pki.NewCA("test", time.Now().Add(24*time.Hour))) }

// Server counts its connections.
type Server struct {
	*httptest.Server
	CA pki.Pair

	changed        *sync.Cond
	open, accepted int
}

// Start serves handler under a certificate from ca. Each tweak runs before it starts.
func Start(ca pki.Pair, handler http.HandlerFunc, tweaks ...func(*httptest.Server)) *Server {
	s := &Server{Server: httptest.NewUnstartedServer(handler), CA: ca, changed: sync.NewCond(&sync.Mutex{})}
	serving := must(ca.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1", "::1", "localhost", ServiceHost))
	s.TLS = &tls.Config{Certificates: []tls.Certificate{must(serving.TLS())}}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		s.changed.L.Lock()
		defer s.changed.L.Unlock()
		switch state {
		case http.StateNew:
			s.open++
			s.accepted++
		case http.StateClosed:
			s.open--
			s.changed.Broadcast()
		}
	}
	for _, tweak := range tweaks {
		tweak(s.Server)
	}
	s.StartTLS()
	return s
}

// Accepted returns how many connections were ever made.
func (s *Server) Accepted() int {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	return s.accepted
}

// AwaitOpen blocks until at most n connections are open.
func (s *Server) AwaitOpen(n int) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for s.open > n {
		s.changed.Wait()
	}
}

// ResolveEndpoint makes the server the ServiceResolver for every Service.
func (s *Server) ResolveEndpoint(string, string, int32) (*url.URL, error) {
	return &url.URL{Scheme: "https", Host: s.Listener.Addr().String()}, nil
}
