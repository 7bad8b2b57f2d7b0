KUBERNETES ?= 1.34.3
GOLANGCI_LINT ?= 2.16.0
HELM ?= 4.2.0
KUBECTL ?= 1.34.3
NEWER_CLIENT ?= 0.38.0
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kubekeep

# Sets KUBEBUILDER_ASSETS for the rest of a recipe line.
assets = KUBEBUILDER_ASSETS="$$(.ci/install control-plane $(KUBERNETES) '$(TOOLS)')" && export KUBEBUILDER_ASSETS
# Names the programs that the tests on moving in install with.
installers = KUBEKEEP_HELM="$$(.ci/install helm $(HELM) '$(TOOLS)')/helm" && \
	KUBEKEEP_KUBECTL="$$(.ci/install kubectl $(KUBECTL) '$(TOOLS)')/kubectl" && export KUBEKEEP_HELM KUBEKEEP_KUBECTL

.PHONY: test test-newer-client lint bench

# Every test, with the race detector, on fakes and on a real API server. With no package
# named, go test shows which tests were skipped.
test:
	go mod download
	go test -race -timeout 30m ./...
	$(assets) && $(installers) && go test -C internal/e2e -race -count=1 -timeout 60m

# The tests on fakes, with a newer client-go than go.mod asks for. It leaves out those that
# need controller-runtime's fake client, which does not compile against it.
test-newer-client:
	dir="$$(mktemp -d)" && trap 'rm -rf "$$dir"' EXIT && cp go.mod go.sum "$$dir" && \
		export GOFLAGS="$$(go env GOFLAGS) -mod=mod -modfile=$$dir/go.mod" && \
		go get k8s.io/client-go@v$(NEWER_CLIENT) && \
		go build ./ensure/operator && \
		go test $$(go list ./... | grep -v operator)

lint:
	go vet ./...
	go vet -C internal/e2e ./...
	lint="$$(.ci/install golangci-lint $(GOLANGCI_LINT) '$(TOOLS)')/golangci-lint" && \
		"$$lint" run ./... && cd internal/e2e && "$$lint" run ./...

# For example: make bench BENCH='-run Cached -cpuprofile cpu.out'
bench:
	$(assets) && go run -C internal/e2e ./bench $(BENCH)
