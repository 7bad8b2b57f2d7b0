package resource

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAListMayWaitOnlySoonAfterAnotherAndAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, here, elsewhere := newPacer(), Place{Plural: "secrets", Namespace: "a"}, Place{Plural: "secrets", Namespace: "b"}
		require.False(t, p.ListMayWait(here))
		p.listed(here, "1")
		require.False(t, p.ListMayWait(here), "a quiet cluster")
		p.writes.Add(1)
		require.True(t, p.ListMayWait(elsewhere), "namespaces share a cache")
		require.False(t, p.ListMayWait(Place{Plural: "services"}))

		<-time.After(catchUpPeriod)
		require.False(t, p.ListMayWait(here))
		p.listed(here, "2")
		require.True(t, p.ListMayWait(here), "a busy cluster")
		<-time.After(catchUpPeriod)
		p.listed(here, "2")
		require.False(t, p.ListMayWait(here), "it has calmed down")
	})
}
