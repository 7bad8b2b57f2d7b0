package resource

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func TestAListWaitsOnlySoonAfterAnotherAndAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, here, elsewhere := newPacer(), Place{Plural: "secrets", Namespace: "a"}, Place{Plural: "secrets", Namespace: "b"}
		require.Zero(t, p.listWait(here))
		p.listed(here, "1")
		require.Zero(t, p.listWait(here), "a quiet cluster")
		p.writes.Add(1)
		<-time.After(30 * time.Millisecond)
		require.Equal(t, 70*time.Millisecond, p.listWait(elsewhere), "namespaces share a cache")
		require.Zero(t, p.listWait(Place{Plural: "services"}))

		<-time.After(catchUpPeriod)
		require.Zero(t, p.listWait(here))
		p.listed(here, "2")
		require.Equal(t, catchUpPeriod, p.listWait(here), "a busy cluster")
		<-time.After(catchUpPeriod)
		p.listed(here, "2")
		require.Zero(t, p.listWait(here), "it has calmed down")
	})
}

func TestGetsBeatAListOnlyIfQuickerAndUnlimited(t *testing.T) {
	for qps, want := range map[float32]bool{0: true, 20: false} {
		synctest.Test(t, func(t *testing.T) {
			connected, err := Connect(&rest.Config{Host: "http://127.0.0.1:1", QPS: qps})
			require.NoError(t, err)
			api, at := connected.(restAPI), Place{Plural: "secrets"}
			api.listed(at, "1")
			api.writes.Add(1)
			api.got(time.Now().Add(-30 * time.Millisecond))
			require.Equal(t, want, api.GetsBeatList(at, 3))
			require.False(t, api.GetsBeatList(at, 4))
		})
	}
}
