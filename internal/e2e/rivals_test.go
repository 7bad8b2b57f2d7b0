package e2e_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// signalling returns a Cluster, and a channel that is closed once a request that is
// picked has been answered.
func signalling(t *testing.T, picks func(*http.Request) bool) (*bundle.Cluster, <-chan struct{}) {
	answered := make(chan struct{})
	signal := sync.OnceFunc(func() { close(answered) })
	return connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if picks(r) {
			defer signal()
		}
		return next.RoundTrip(r)
	})), answered
}

func TestAnEnsureWaitsOutADeleteThatIsUnderWay(t *testing.T) {
	b := newBackend(t)
	objects := contract.Objects{contract.Deployment("web"), contract.ConfigMap("a"), contract.Account("last")}
	b.Install(t, objects, contract.Summary(3, 0, 0, 0))
	var parentReads atomic.Int32
	rival, waiting := signalling(t, func(r *http.Request) bool {
		return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/kubekeep.app") && parentReads.Add(1) == 3
	})
	var report bundle.Report
	var ensured <-chan error
	b.Uninstall(t, contract.After("web", func() {
		ensured = contract.Start(t, waiting, func() (err error) {
			report, _, err = bundle.Ensure(t.Context(), rival, b.ID(), objects)
			return err
		})
	}))
	require.NoError(t, <-ensured)
	require.Equal(t, contract.Summary(3, 0, 0, 0), report.Summary())
	require.Len(t, b.Members(t), 3)
}

func TestAMemberHandedOverDuringTheWaitForAFinalizerIsKept(t *testing.T) {
	b := newBackend(t)
	mouse := b.Mouse(t, "v1", "m")
	mouse.SetFinalizers([]string{"example.com/operator"})
	moved := contract.ConfigMap("moved")
	b.Install(t, contract.Objects{b.MiceCRD(t, "v1"), mouse, moved, contract.ConfigMap("other")}, contract.Summary(4, 0, 0, 0))
	deleter, waiting := signalling(t, func(r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, "/mice") && r.URL.Query().Has("watch")
	})
	var report bundle.Report
	deleted := contract.Start(t, waiting, func() (err error) {
		report, err = bundle.Delete(t.Context(), deleter, b.ID())
		return err
	})
	_, _, err := bundle.Ensure(t.Context(), b.Bundles, bundle.ID{Namespace: b.Namespace, Name: "next"}, contract.Objects{moved}, bundle.AdoptFrom(b.ID()))
	require.NoError(t, err)
	b.Change(t, mouse, func(u *unstructured.Unstructured) { u.SetFinalizers(nil) })

	require.NoError(t, <-deleted)
	require.Equal(t, "it is now a member of another bundle", contract.Reasons(report)["moved"])
	b.Live(t, moved)
	b.Gone(t, contract.ConfigMap("other"))
}
