package e2e_test

import (
	"math/rand/v2"
	"strings"
)

// bodies makes random valid objects as YAML. A template leaves blanks where a Go
// struct leaves fields out.
type bodies struct {
	random   *rand.Rand
	template bool
}

// pick returns one of the choices, or leaves the field out. A choice that starts with
// "?" is a blank, which only a template gives.
func (g bodies) pick(field string, choices ...string) string {
	i := g.random.IntN(len(choices) + 1)
	if i == len(choices) {
		return ""
	}
	value, blank := strings.CutPrefix(choices[i], "?")
	if blank && !g.template {
		return ""
	}
	return field + ": " + value + ", "
}

func (g bodies) oneOf(choices ...string) string { return choices[g.random.IntN(len(choices))] }

// rarely is pick for an immutable field, so that most pairs can be updated.
func (g bodies) rarely(field string, choices ...string) string {
	if g.random.IntN(6) > 0 {
		return ""
	}
	return g.pick(field, choices...)
}

func (g bodies) podAndContainer() (pod, container string) {
	const fromField = "valueFrom: {fieldRef: {fieldPath: metadata.name}}"
	pod = g.pick(g.oneOf("serviceAccountName", "serviceAccountName", "serviceAccount"), "one", "two", "?''") +
		g.pick("hostNetwork", "true", "?false") + g.pick("dnsPolicy", "Default", "?''") + g.pick("nodeSelector", "{a: b}", "{c: d}", "?{}") +
		g.pick("securityContext", "{runAsUser: 1}", "{}") + g.pick("tolerations", "[{operator: Exists}]", "?[]") +
		g.pick("volumes", "[{name: v, emptyDir: {}}]", "[{name: v, emptyDir: {medium: Memory}}]", "[{name: v, configMap: {name: c}}]", "[{name: v, secret: {secretName: s}}]", "?[]")
	container = "image: " + g.oneOf("'a:1'", "'a:2'", "a", "'a:latest'") + ", " + g.pick("imagePullPolicy", "Never", "?''") +
		g.pick("env", "[{name: A, value: x}]", "[{name: A, "+fromField+"}]", "[{name: B, value: x}, {name: A, value: z}]", "?[{name: A, value: ''}]", "?[]") +
		g.pick("ports", "[{name: http, containerPort: 80}]", "[{name: http, containerPort: 81, protocol: UDP}]", "?[{containerPort: 80, protocol: ''}]") +
		g.pick("livenessProbe", "{tcpSocket: {port: 80}}", "{httpGet: {port: 80}, periodSeconds: 3}", "{exec: {command: [a]}}", "?{httpGet: {port: 80, path: ''}, periodSeconds: 0}") +
		g.pick("resources", "{requests: {cpu: 2}}", "{limits: {cpu: 500m}}", "?{}") + g.pick("securityContext", "{runAsUser: 1}", "{}")
	return strings.TrimSuffix(pod, ", "), strings.TrimSuffix(container, ", ")
}

func (g bodies) workload(kind, spec string) string {
	pod, container := g.podAndContainer()
	return workload(kind, spec+g.pick("minReadySeconds", "5", "?0"), pod, container)
}

func (g bodies) service() string {
	kind := g.oneOf("", "ClusterIP", "NodePort", "LoadBalancer", "ExternalName", "?")
	spec := g.pick("selector", "{a: b}", "{c: d}") + "ports: " + g.oneOf("[{name: http, port: 80}]", "[{name: http, port: 81, targetPort: web}]",
		"[{name: a, port: 80, protocol: UDP}, {name: http, port: 80}]") + ", "
	switch kind {
	case "", "?", "ClusterIP":
		spec += g.pick("type", "ClusterIP", "?''") + g.pick("clusterIP", "None", "?''") + g.pick("ipFamilyPolicy", "PreferDualStack")
	case "ExternalName":
		return service(spec + "type: ExternalName, externalName: example.com")
	default:
		spec += "type: " + kind + ", " + g.pick("externalTrafficPolicy", "Local", "?''")
	}
	return service(spec + g.pick("sessionAffinity", "ClientIP", "?''") + g.pick("internalTrafficPolicy", "Local"))
}

// foreignEdit is someone's strategic merge patch, with the fields that it sets. They
// may stay or go, but for the label, which must stay.
type foreignEdit struct {
	patch  string
	fields []string
}

func podEdits() []foreignEdit {
	container := func(patch string, fields ...string) foreignEdit {
		for i := range fields {
			fields[i] = podSpec + "containers[name=a]." + fields[i]
		}
		return foreignEdit{"spec: {template: {spec: {containers: [{name: a, " + patch + "}]}}}", fields}
	}
	return []foreignEdit{
		container("image: 'theirs:1'"),
		container("env: [{name: A, value: theirs, valueFrom: null}]", "env"),
		container("ports: [{$patch: replace}, {name: http, containerPort: 90}]", "ports"),
		container("livenessProbe: {$patch: replace, grpc: {port: 9}}", "livenessProbe"),
		container("resources: {requests: null, limits: {cpu: 1}}", "resources"),
		{"spec: {template: {spec: {volumes: [{$patch: replace}, {name: v, hostPath: {path: /}}]}}}", []string{podSpec + "volumes"}},
	}
}

// sample is one kind's share of the property test.
type sample struct {
	body  func(bodies) string
	edits []foreignEdit
	// allocated are the fields that the server fills with what is free.
	allocated []string
}

func samples() map[string]sample {
	return map[string]sample{
		"Deployment": {edits: podEdits(), body: func(g bodies) string {
			return g.workload("Deployment", g.pick("replicas", "0", "3")+g.pick("strategy", "{type: Recreate}", "{rollingUpdate: {maxSurge: 2}}", "?{type: ''}"))
		}},
		"DaemonSet": {edits: podEdits(), body: func(g bodies) string {
			return g.workload("DaemonSet", g.pick("updateStrategy", "{type: OnDelete}", "{rollingUpdate: {maxUnavailable: 2}}", "?{type: ''}"))
		}},
		"StatefulSet": {edits: podEdits(), body: func(g bodies) string {
			return g.workload("StatefulSet", g.rarely("serviceName", "a")+g.rarely("podManagementPolicy", "Parallel", "?''")+
				g.pick("updateStrategy", "{type: OnDelete}", "{type: RollingUpdate}", "{rollingUpdate: {partition: 1}}")+
				g.pick("persistentVolumeClaimRetentionPolicy", "{whenScaled: Delete}", "?{whenDeleted: ''}"))
		}},
		"Service": {
			body: bodies.service, allocated: []string{"spec.clusterIP", "spec.clusterIPs", "spec.ipFamilies", "spec.healthCheckNodePort", "nodePort"},
			edits: []foreignEdit{{"spec: {ports: [{$patch: replace}, {name: http, port: 90}]}", []string{"spec.ports"}}, {"spec: {selector: {theirs: x}}", []string{"spec.selector"}}},
		},
		"NetworkPolicy": {body: func(g bodies) string {
			return "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: " + g.oneOf("{}", "{matchLabels: {a: b}}") + ", " +
				g.pick("egress", "[{}]", "?[]") + g.pick("ingress", "[{ports: [{port: 80}]}]", "?[]") + g.pick("policyTypes", "[Ingress, Egress]", "?[]") + "}}"
		}},
		"Secret": {body: func(g bodies) string {
			return "{apiVersion: v1, kind: Secret, metadata: {name: a}, " + g.rarely("type", "example.com/a") + g.pick("stringData", "{a: b}", "{c: d}", "?{}") + g.pick("data", "{e: Zg==}") + "}"
		}},
	}
}
