export CGO_ENABLED := 0
export GOFLAGS += -trimpath

VERSION := $(shell sed -n 's/^\tProa = "\(.*\)"$$/\1/p' internal/version/version.go)
# The Kubernetes libraries choose features by this version, and kubectl reports it.
STAMP := $(foreach p,k8s.io/component-base/version k8s.io/client-go/pkg/version,\
	-X $p.gitVersion=v1.37.2+proa.$(VERSION) -X $p.gitMajor=1 -X $p.gitMinor=37)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# These hold the concurrent code, or drive it. The tag "sealed" catches writes to shared objects.
RACE := ./internal/store/... ./internal/control/... ./internal/server/... ./internal/scheduler/... ./internal/node/...
export REFERENCE_DIR ?= $(HOME)/.cache/proa-reference

.PHONY: build up demo test test-ha test-interchange test-leaks generate lint bench conformance hello crun busybox

build: ## Write bin/proa
	go build -ldflags '-s -w $(strip $(STAMP))' -o bin/proa ./cmd/proa

up: crun build ## Run a cluster on this machine; pass flags as ARGS
	$(SUDO) bin/proa up $(ARGS)

demo: crun build hello ## Deploy examples/hello in a sandbox, call it and clean up
	$(SUDO) examples/hello/demo.sh bin/proa bin/images

test: $(if $(SUDO),,crun busybox) ## Run every test; those that need root are skipped without it
	go test -tags sealed -timeout 30m $(filter-out $(shell go list $(RACE)),$(shell go list ./...))
	CGO_ENABLED=1 go test -tags sealed -race -timeout 30m $(RACE)

generate: ## Write the deep copies and schemas again, after a change to the federation's types
	go generate ./internal/federation/api ./internal/openapi

test-interchange: crun busybox ## Swap parts of proa for stock's, and run critest, as root; pass go test's flags as ARGS
	test/stock/build control-plane node critest && test/stock/images
	go test -tags interchange -count 1 -timeout 1h -v ./test/e2e -run Interchange $(ARGS)

test-ha: crun busybox build ## Test on etcd, and kill or cut off each part of a cluster of three servers, as root
	test/stock/build etcd
	PATH="$(REFERENCE_DIR)/bin:$$PATH" go test -tags sealed,ha -count 1 -timeout 30m -v ./test/ha $(ARGS)

test-leaks: crun busybox ## Start and delete 1,000 pods, as root, and look for what is left
	go test -count 1 -timeout 1h -v ./test/e2e -run Leak -pods 1000

lint:
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 run --build-tags sealed,ha,interchange

bench: crun build ## Measure proa beside stock Kubernetes, as root; pass flags as ARGS
	test/stock/build control-plane node helm && test/stock/images
	go run ./bench -stock test/stock/stock -stock-bin $(REFERENCE_DIR)/bin -images $(REFERENCE_DIR)/images -chart bin/performance.svg $(ARGS)

conformance: crun build ## Run the Kubernetes conformance suite in a sandbox, as root; pass flags as ARGS
	scripts/conformance $(ARGS)

hello: ## Write the example's image to bin/images, with no registry
	GOOS=linux go build -o bin/hello ./examples/hello
	go run ./examples/hello/image bin/hello bin/images/hello.tar

crun:
	@command -v crun >/dev/null || command -v runc >/dev/null || $(SUDO) scripts/install-package crun

busybox:
	@{ test -x /bin/busybox && ! ldd /bin/busybox >/dev/null 2>&1; } || $(SUDO) scripts/install-package busybox-static
