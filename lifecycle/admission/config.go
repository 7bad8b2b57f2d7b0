package admission

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/kubekeep/kubekeep/labels"
)

// Config describes a [Webhook]. Client, Name, Namespace, Mux, Handler, Rules and
// one of Service and URL are required.
type Config struct {
	Client kubernetes.Interface
	// Name is the webhook configuration's, and the same in every replica.
	Name string
	// Namespace holds the replicas' Leases and Pods, and the Service.
	Namespace string

	// Labels and Annotations are put on the configuration.
	Labels, Annotations map[string]string

	Mux Mux
	// Path is where Handler is mounted. Empty means PathFor(Name).
	Path    string
	Handler http.Handler

	// Service names the Service through which the API server calls, on Port.
	// Zero means 443.
	Service string
	Port    int32
	// URL is the server's https://host[:port], for one outside the cluster.
	URL string

	// Certificates gives the CA bundle and keeps it current. With a certificate of
	// your own, set CABundle instead; with neither, the field is left to others.
	Certificates *Certificates
	CABundle     []byte

	// Validating registers a validating webhook instead of a mutating one.
	Validating bool
	Rules      []registrationv1.RuleWithOperations
	// FailurePolicy, SideEffects and Timeout default to Fail, None and 10 seconds.
	FailurePolicy registrationv1.FailurePolicyType
	SideEffects   registrationv1.SideEffectClass
	Timeout       time.Duration
	// Reinvoke calls a mutating webhook again if a later one changes the object.
	Reinvoke                          bool
	NamespaceSelector, ObjectSelector *metav1.LabelSelector
	MatchConditions                   []registrationv1.MatchCondition

	// OwnPods are the labels of the replicas' Pods. Empty means the Service's
	// selector, and without one that no Pod is the webhook's own.
	OwnPods labels.Set
	// ReviewOwnObjects lets Rules match those Pods, their tokens and endpoints, the
	// Secret of Certificates, and Leases. They are left out by default: while the
	// webhook is down, it could not come up again.
	ReviewOwnObjects bool
	// ReviewSystemObjects lets a webhook that fails closed review kube-system, Nodes, and
	// token and access reviews. By default it reviews only those that Rules or
	// NamespaceSelector name: while it is down, the cluster would stop working.
	ReviewSystemObjects bool

	// Probe registers a second entry, which [Webhook.Probe] needs.
	Probe bool
	// Drain is how long a stopping replica serves on, for callers that have not
	// yet heard. Zero means 5 seconds.
	Drain time.Duration
	// UnregisterOnStop has the last replica unregister a fail-closed webhook too.
	// Requests are then admitted unreviewed until a replica starts.
	UnregisterOnStop bool
}

func (c Config) withDefaults() Config {
	c.Path = cmp.Or(c.Path, PathFor(c.Name))
	c.Port = cmp.Or(c.Port, defaultPort)
	c.FailurePolicy = cmp.Or(c.FailurePolicy, registrationv1.Fail)
	c.SideEffects = cmp.Or(c.SideEffects, registrationv1.SideEffectClassNone)
	c.Timeout = cmp.Or(c.Timeout, 10*time.Second)
	c.Drain = cmp.Or(c.Drain, defaultDrain)
	return c
}

const (
	defaultPort  = 443
	defaultDrain = 5 * time.Second
)

// clone returns a copy that shares nothing which the caller may go on to change.
func (c Config) clone() Config {
	shared := (&registrationv1.MutatingWebhook{
		Rules: c.Rules, NamespaceSelector: c.NamespaceSelector, ObjectSelector: c.ObjectSelector, MatchConditions: c.MatchConditions,
	}).DeepCopy()
	c.Rules = shared.Rules
	c.NamespaceSelector = shared.NamespaceSelector
	c.ObjectSelector = shared.ObjectSelector
	c.MatchConditions = shared.MatchConditions
	c.CABundle = slices.Clone(c.CABundle)
	c.OwnPods = maps.Clone(c.OwnPods)
	c.Labels = maps.Clone(c.Labels)
	c.Annotations = maps.Clone(c.Annotations)
	return c
}

func invalid(field string, problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", field, problems[0])
}

func (c Config) validate() error {
	errs := []error{
		invalid("Config.Name", validation.IsDNS1123Subdomain(c.Name+probeSuffix)),
		invalid("Config.Namespace", validation.IsDNS1123Label(c.Namespace)),
	}
	require := func(holds bool, problem string) {
		if !holds {
			errs = append(errs, errors.New(problem))
		}
	}
	require(c.Client != nil, "Config.Client is nil")
	require(c.Mux != nil, "Config.Mux is nil")
	require(c.Handler != nil, "Config.Handler is nil")
	require(len(c.Rules) > 0, "Config.Rules is empty")
	for _, rule := range c.Rules {
		for _, resource := range rule.Resources { // the server accepts a kind here, which then matches nothing
			require(resource == strings.ToLower(resource), fmt.Sprintf("Config.Rules names %q, but a resource is a plural in lower case", resource))
		}
	}
	require(strings.HasPrefix(c.Path, "/"), "Config.Path does not start with /")
	require((c.Service == "") != (c.URL == ""), "exactly one of Config.Service and Config.URL must be set")
	require(c.Certificates == nil || len(c.CABundle) == 0, "Config.Certificates and Config.CABundle are both set")
	require(c.Timeout >= time.Second && c.Timeout <= 30*time.Second, "Config.Timeout is not between 1 and 30 seconds")
	require(c.Drain >= 0, "Config.Drain is negative")
	if c.Service != "" {
		errs = append(errs, invalid("Config.Service", validation.IsDNS1123Label(c.Service)))
	}
	if len(c.OwnPods) > 0 {
		_, err := labels.SelectorFor(c.OwnPods)
		require(err == nil, fmt.Sprint("Config.OwnPods: ", err))
	}
	return errors.Join(append(errs, c.validateHost())...)
}

// validateHost checks the host that the API server calls.
func (c Config) validateHost() error {
	if c.URL != "" && !isBareHTTPS(c.URL) {
		return errors.New("Config.URL is not of the form https://host[:port]")
	}
	located := c.URL != "" || c.Service != ""
	host := hostOf(c.server())
	if located && c.Certificates != nil && c.Certificates.current.Load().lacks(host) {
		return errors.New("the Hosts of Config.Certificates lack " + host)
	}
	return nil
}

func isBareHTTPS(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return false
	}
	return strings.TrimSuffix(address, "/") == "https://"+parsed.Host
}
