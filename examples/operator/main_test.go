package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestItTakesAStoreThroughItsLife(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), "", "default", &out))
	require.Regexp(t, `^# a Store is created
created ConfigMap default/main
created Secret default/main
created Service default/main
created StatefulSet default/main
created PodDisruptionBudget default/main
created ClusterRoleBinding store-operator:default:main
skipped ServiceMonitor main: its kind is not served
created Ingress default/main
7 created, 0 updated, 0 unchanged, 0 deleted
# nothing changes
# a setting changes
updated ConfigMap default/main: data.COLOUR
updated StatefulSet default/main: spec.template.metadata.annotations.kubekeep/config.*
skipped ServiceMonitor main: its kind is not served
0 created, 2 updated, 5 unchanged, 0 deleted
# the Ingress is switched off
skipped ServiceMonitor main: its kind is not served
deleted Ingress default/main
0 created, 0 updated, 6 unchanged, 1 deleted
# the Store is deleted
ClusterRoleBindings left: 0
$`, out.String())
}
