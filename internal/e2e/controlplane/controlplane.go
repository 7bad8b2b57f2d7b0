// Package controlplane runs a real kube-apiserver on loopback.
package controlplane

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// ErrNoAssets means that there are no binaries to run.
var ErrNoAssets = errors.New("KUBEBUILDER_ASSETS is not set; make test and make bench install a control plane")

// Plane is a running etcd and kube-apiserver.
type Plane struct {
	// Config is an administrator's, with no client rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a file with the same rights.
	Kubeconfig string

	env         *envtest.Environment
	dir         string
	controllers *exec.Cmd
}

// Start starts a control plane from the binaries in KUBEBUILDER_ASSETS.
func Start() (*Plane, error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return nil, ErrNoAssets
	}
	ctrllog.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp("", "kubekeep-e2e")
	if err != nil {
		return nil, err
	}
	p := &Plane{dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), env: &envtest.Environment{
		UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 90 * time.Second,
	}}
	server := p.env.ControlPlane.GetAPIServer()
	server.CertDir = dir // envtest would delete its own on a restart
	// The server dials a webhook Service's cluster IP, so that is on loopback too.
	server.Configure().Set("bind-address", "127.0.0.1").Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").Set("service-cluster-ip-range", "127.1.0.0/16")
	// Without these, which old servers lack, open watches hold up a stop for a minute.
	usage, _ := exec.Command(filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kube-apiserver"), "--help").Output()
	for flag, value := range map[string]string{"shutdown-watch-termination-grace-period": "1s", "shutdown-send-retry-after": "true"} {
		if bytes.Contains(usage, []byte(flag)) {
			server.Configure().Set(flag, value)
		}
	}
	if p.Config, err = p.env.Start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	p.Config.QPS = -1
	p.Config.WarningHandler = rest.NoWarnings{}
	if err := os.WriteFile(p.Kubeconfig, p.env.KubeConfig, 0o600); err != nil {
		return nil, errors.Join(err, p.Stop())
	}
	return p, nil
}

// StartControllers runs the controllers that finish deletions and aggregate
// roles, and any more that are named. It reports false if there is no
// kube-controller-manager.
func (p *Plane) StartControllers(more ...string) (bool, error) {
	binary := filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kube-controller-manager")
	if _, err := os.Stat(binary); errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	controllers := append([]string{"namespace", "garbagecollector", "clusterrole-aggregation", "pvc-protection", "pv-protection"}, more...)
	kubeconfig, err := p.controllersKubeconfig()
	if err != nil {
		return false, err
	}
	command := exec.Command(binary, "--kubeconfig", kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--kube-api-qps=500", "--kube-api-burst=1000",
		"--controllers="+strings.Join(controllers, ","))
	if err := command.Start(); err != nil {
		return false, err
	}
	p.controllers = command
	return true, nil
}

// controllersKubeconfig gives them the user name that they have in a cluster, by which
// webhooks know them.
func (p *Plane) controllersKubeconfig() (path string, _ error) {
	user, err := p.env.AddUser(envtest.User{Name: "system:kube-controller-manager", Groups: []string{"system:masters"}}, nil)
	if err != nil {
		return "", err
	}
	data, err := user.KubeConfig()
	if err != nil {
		return "", err
	}
	path = filepath.Join(p.dir, "controllers.kubeconfig")
	return path, os.WriteFile(path, data, 0o600)
}

// StopServer stops the API server, and leaves etcd running.
func (p *Plane) StopServer() error { return p.env.ControlPlane.GetAPIServer().Stop() }

// StartServer starts it again on the same port and data.
func (p *Plane) StartServer() error { return p.env.ControlPlane.GetAPIServer().Start() }

// Stop ends every process and removes its files.
func (p *Plane) Stop() error {
	if p.controllers != nil {
		_ = p.controllers.Process.Kill()
		_ = p.controllers.Wait() // it reports the kill
	}
	return errors.Join(p.env.Stop(), os.RemoveAll(p.dir))
}

// Through returns a copy of Config whose requests pass through intercept.
func (p *Plane) Through(intercept func(*http.Request, http.RoundTripper) (*http.Response, error)) *rest.Config {
	config := rest.CopyConfig(p.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return interceptor{intercept, next} })
	return config
}

type interceptor struct {
	intercept func(*http.Request, http.RoundTripper) (*http.Response, error)
	next      http.RoundTripper
}

func (i interceptor) RoundTrip(r *http.Request) (*http.Response, error) {
	return i.intercept(r, i.next)
}
