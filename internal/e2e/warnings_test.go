package e2e_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// transcript collects log lines, and warnings as their handler.
type transcript struct {
	mu   sync.Mutex
	text string
}

func (l *transcript) add(_, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text += line + "\n"
}

func (l *transcript) HandleWarningHeader(_ int, agent, text string) { l.add(agent, text) }

func (l *transcript) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := l.text
	l.text = ""
	return text
}

func TestAWarningDoesNotQuoteASecret(t *testing.T) {
	s := newSubject(t)
	hook := webhookFor(t, s.Backend, "Validating", "secrets, services", serveAdmission(t, func(r admission.Request) admission.Response {
		var old, updated corev1.Secret
		_ = json.Unmarshal(r.OldObject.Raw, &old)  // a create has none
		_ = json.Unmarshal(r.Object.Raw, &updated) // nor has a delete
		return admission.Allowed("").WithWarnings(fmt.Sprintf("quoted [%s] [%s] %s", old.Data["k"], updated.Data["k"], base64.StdEncoding.EncodeToString(old.Data["k"])))
	}))
	tree.Map(tree.List(tree.Map(tree.List(hook.Object["webhooks"])[0])["rules"])[0])["operations"] = []any{"*"}
	contract.Must(t, s.Resource(t, hook), hook, ensure.Created)

	var log transcript
	ctx := logr.NewContext(t.Context(), funcr.New(log.add, funcr.Options{}))
	config := rest.CopyConfig(plane.Config)
	config.WarningHandler = nil
	handled := rest.CopyConfig(config)
	handled.WarningHandler = &log
	secret := func(value string) *corev1.Secret {
		return &corev1.Secret{Name: "a", StringData: map[string]string{"k": value}}
	}
	typed := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets(s.Namespace)
	untyped := ensure.Typed[*corev1.Secret](dynamic.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(s.Namespace), nil)
	until(t, func() bool {
		_, err := typed.Create(ctx, secret("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && strings.Contains(log.take(), "quoted")
	})

	type way struct {
		put    func(value string) error
		remove func() error
	}
	byClient := func(c ensure.Client[*corev1.Secret]) way {
		return way{func(value string) error {
			_, _, err := ensure.Ensure(ctx, c, contract.Owner, secret(value))
			return err
		}, func() error { return ensure.Delete(ctx, c, "a") }}
	}
	byBundle := func(cluster *bundle.Cluster) way {
		return way{func(value string) error {
			_, _, err := bundle.Ensure(ctx, cluster, s.ID(), contract.Objects{secret(value)})
			return err
		}, func() error {
			_, err := bundle.Delete(ctx, cluster, s.ID())
			return err
		}}
	}
	for name, way := range map[string]way{
		"a generated client":                 byClient(typed),
		"a dynamic client":                   byClient(untyped),
		"a bundle":                           byBundle(connect(t, config)),
		"a bundle with the caller's handler": byBundle(connect(t, handled)),
		"a bundle on the caller's client":    byBundle(bundle.NewCluster(dynamic.NewForConfigOrDie(config), admin.RESTMapper())),
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, way.put("first-value"))
			require.NoError(t, way.put("second-value"))
			require.NoError(t, way.remove())
			text := log.take()
			require.Contains(t, text, "quoted [] [(secret)]")
			require.Contains(t, text, "quoted [(secret)] [(secret)] (secret)")
			require.Contains(t, text, "withheld")
			require.NotContains(t, text, "-value")
		})
	}
	t.Run("another kind's warning is left as it is", func(t *testing.T) {
		obj := s.parse(service("ports: [{port: 80}]"))
		services := ensure.Dynamic(resourceFor(t, dynamic.NewForConfigOrDie(config), obj, s.Namespace))
		_, _, err := ensure.Ensure(ctx, services, contract.Owner, obj)
		require.NoError(t, err)
		require.NoError(t, ensure.Delete(ctx, services, "a"))
		require.Equal(t, 2, strings.Count(log.take(), "quoted [] []"))
	})
}
