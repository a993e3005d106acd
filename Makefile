export CGO_ENABLED := 0
export GOFLAGS += -trimpath

VERSION := $(shell sed -n 's/^\tProa = "\(.*\)"$$/\1/p' internal/version/version.go)
# The Kubernetes libraries choose features by this version, and kubectl reports it.
STAMP := $(foreach p,k8s.io/component-base/version k8s.io/client-go/pkg/version,\
	-X $p.gitVersion=v1.37.2+proa.$(VERSION) -X $p.gitMajor=1 -X $p.gitMinor=37)
LDFLAGS := -s -w $(strip $(STAMP))
PLATFORMS := linux/amd64 linux/arm64 darwin/arm64
PREFIX := /usr/local
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# These hold the concurrent code, or drive it. The tag "sealed" catches writes to shared objects.
RACE := ./internal/store/... ./internal/control/... ./internal/server/... ./internal/scheduler/... ./internal/node/...
export REFERENCE_DIR ?= $(HOME)/.cache/proa-reference

.PHONY: build up demo test test-ha test-interchange test-leaks generate lint bench conformance hello crun busybox
.PHONY: install dist test-install test-vm demo-federation test-federation nft

build: ## Write bin/proa
	go build -ldflags '$(LDFLAGS)' -o bin/proa ./cmd/proa

install: ## Copy the built bin/proa to PREFIX/bin
	@test -x bin/proa || { echo 'bin/proa is missing; run `make build` first' >&2; exit 1; }
	install -d $(DESTDIR)$(PREFIX)/bin && install bin/proa $(DESTDIR)$(PREFIX)/bin/proa

dist: ## Write archives, packages, an image and checksums to dist/, for each of PLATFORMS
	@command -v dpkg-deb >/dev/null || $(SUDO) scripts/install-package dpkg
	scripts/dist/build $(VERSION) '$(LDFLAGS)' $(PLATFORMS)

up: crun build ## Run a cluster on this machine; pass flags as ARGS
	$(SUDO) bin/proa up $(ARGS)

demo: crun build hello ## Deploy examples/hello in a sandbox, call it and clean up
	$(SUDO) examples/hello/demo.sh bin/proa bin/images

demo-federation: crun nft build hello ## Run one chart across three sandboxes, cut one off and bring it back
	$(SUDO) examples/federation/demo.sh bin

test: $(if $(SUDO),,crun busybox) ## Run every test; those that need root are skipped without it
	go test -tags sealed -timeout 30m $(filter-out $(shell go list $(RACE)),$(shell go list ./...))
	CGO_ENABLED=1 go test -tags sealed -race -timeout 30m $(RACE)
	go -C examples/operator test -mod=mod -tags sealed ./... # its go.mod follows ours

test-install: crun hello ## Install from the package, the image and a git URL, and run the example with each; as root
	test/install/run

test-vm: hello ## Run the package in an emulated Debian machine, as root; JOBS=systemd or JOBS=kernel picks one job
	@command -v debootstrap >/dev/null || scripts/install-package debootstrap
	@command -v qemu-system-x86_64 >/dev/null || scripts/install-package qemu-system-x86
	$(MAKE) dist PLATFORMS=linux/amd64
	for job in $(or $(JOBS),systemd kernel); do test/vm/run dist/proa_$(VERSION)_amd64.deb bin/images/hello.tar $$job || exit; done

generate: ## Write the deep copies, the schemas and docs/commands.md again, after a change to types or flags
	go generate ./internal/federation/api ./internal/openapi
	go test ./internal/cli -run Reference -update

test-interchange: crun busybox ## Swap parts of proa for stock's, and run critest, as root; pass go test's flags as ARGS
	test/stock/build control-plane node critest && test/stock/images
	go test -tags interchange -count 1 -timeout 1h -v ./test/e2e -run Interchange $(ARGS)

test-ha: crun busybox build ## Test on etcd, and kill or cut off each part of a cluster of three servers, as root
	test/stock/build etcd
	PATH="$(REFERENCE_DIR)/bin:$$PATH" go test -tags sealed,ha -count 1 -timeout 30m -v ./test/ha $(ARGS)

test-federation: crun busybox ## Federate three sandboxes, with Helm, failover, DNS and autoscaling, as root
	test/stock/build helm
	go test -count 1 -timeout 30m -v ./test/e2e -run Federation -helm $(REFERENCE_DIR)/bin/helm

test-leaks: crun busybox ## Start and delete 1,000 pods, as root, and look for what is left
	go test -count 1 -timeout 1h -v ./test/e2e -run Leak -pods 1000

lint:
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 run --build-tags sealed,ha,interchange

bench: crun build ## Measure proa beside stock Kubernetes, as root; pass flags as ARGS
	test/stock/build control-plane node helm && test/stock/images
	go run ./bench -stock test/stock/stock -stock-bin $(REFERENCE_DIR)/bin -images $(REFERENCE_DIR)/images -chart docs/performance.svg $(ARGS)

conformance: crun build ## Run the Kubernetes conformance suite in a sandbox, as root; pass flags as ARGS
	scripts/conformance $(ARGS)

hello: ## Write the example's image to bin/images, with no registry
	GOOS=linux go build -o bin/hello ./examples/hello
	go run ./examples/hello/image bin/hello bin/images/hello.tar

crun:
	@command -v crun >/dev/null || command -v runc >/dev/null || $(SUDO) scripts/install-package crun

nft:
	@PATH=$$PATH:/usr/sbin; command -v nft >/dev/null || $(SUDO) scripts/install-package nftables

busybox:
	@{ test -x /bin/busybox && ! ldd /bin/busybox >/dev/null 2>&1; } || $(SUDO) scripts/install-package busybox-static
