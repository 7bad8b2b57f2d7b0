package resource

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func TestThereIsARateLimitOnlyIfTheCallerSetOne(t *testing.T) {
	for qps, limited := range map[float32]bool{0: false, 20: true} {
		config := &rest.Config{Host: "https://127.0.0.1:1", QPS: qps}
		api, err := Connect(config)
		require.NoError(t, err)
		require.Equal(t, limited, api.(restAPI).rest.GetRateLimiter() != nil)
		require.Equal(t, &rest.Config{Host: "https://127.0.0.1:1", QPS: qps}, config)
	}
}
