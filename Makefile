# The programs run inside guests, and the tests on the emulated host. Neither
# has a C library.
export CGO_ENABLED := 0
# One set of flags for building, vetting and testing compiles each package once.
export GOFLAGS += -trimpath
export PATH := $(CURDIR)/bin:$(PATH)
# No guest of a test, a benchmark or the demo sends anything beyond loopback.
export RAMIFY_LOOPBACK_ONLY := true

LINT_VERSION := v2.15.0
ACTIONLINT_VERSION := v1.7.12
NFPM_VERSION := v2.48.0
MSB_VERSION := 0.7.2
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ramify
TOOLS := $(CACHE)/tools
LINT_DIR := $(TOOLS)/golangci-lint-$(LINT_VERSION)
ACTIONLINT_DIR := $(TOOLS)/actionlint-$(ACTIONLINT_VERSION)
NFPM_DIR := $(TOOLS)/nfpm-$(NFPM_VERSION)
MSB_DIR := $(TOOLS)/microsandbox-$(MSB_VERSION)
TAGS := linuxguest,soak,manual,outside
FUZZTIME ?= 10m
FUZZ ?= .

EMUEXEC := bin/test/emuexec
# Without KVM even the workload guest is emulated, and a tenth as fast. The tests then take
# their smaller sizes; `make test SHORT=` keeps the full ones.
SHORT ?= $(if $(filter none,$(shell $(EMUEXEC) -probe)),-short)
GOTEST = go test -count=1 -timeout 40m -vet=off $(SHORT)
SOAK := go test -count=1 -p 1 -timeout 0 -v
ON_RING3 := -exec "'$(CURDIR)/$(EMUEXEC)' -need ring3"
ON_LINUX := -exec "'$(CURDIR)/$(EMUEXEC)'" -tags linuxguest
ON_INTEL := -exec "'$(CURDIR)/$(EMUEXEC)' -host intel" -tags linuxguest

# These need a KVM that runs ring 3, which emuexec supplies if the host has none.
RING3 := ./kvm ./dirtylog/trackertest ./guest/workload ./vmm ./vmm/doctor ./vmm/internal/machine/cpu ./vmm/internal/machine/loader ./vmm/daemon ./vmm/daemon/internal/launcher ./vmm/daemon/internal/peer \
	./tests/faults ./tests/order ./tests/pools ./tests/upgrade
# Tests that compile against the kernel's header need gcc, which only the real host has.
HEADER_TESTS := ^TestKernelHeader
packages = $(patsubst $(shell go list -m)/%,./%,$(shell go list $(1)))
PLAIN = $(filter-out $(RING3) ./vmm/% ./tests ./tests/%,$(call packages,./...))
ABOVE_VMM = $(filter-out $(RING3),$(call packages,./vmm/...))
END_TO_END = $(filter-out $(RING3),$(call packages,./tests/...))
tagged = $(sort $(dir $(shell grep -rl --include='*_test.go' '^//go:build.*$(1)' .)))
LINUX = $(call tagged,linuxguest)
OUTSIDE = $(call tagged,outside)

.PHONY: build kube dist race demo test test-unit test-kvm test-linux test-e2e test-intel test-fuzz test-outside lint soak soak-main soak-intel mutate fuzz bench clean emuexec build-setup test-setup

build: build-setup
	go build -o bin/ ./cmd/...

# It has a module of its own, so that nothing else needs Kubernetes' libraries.
kube: build-setup
	go -C vmm/kube build -o '$(CURDIR)/bin/' ./cmd/...

dist: build-setup
	@.ci/setup dist
	@[ -x '$(NFPM_DIR)/nfpm' ] || GOBIN='$(NFPM_DIR)' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	cmd/ramify/dist/build '$(NFPM_DIR)/nfpm' dist

demo: build emuexec
	@if [ "$$RAMIFY_HOST" = emulated ] || [ "$$($(EMUEXEC) -probe)" != linux ]; then .ci/setup emulated; fi
	go run ./tests/demo

# Two at a time, the longest first. More would starve the guests of a small machine.
test:
	@$(MAKE) --no-print-directory -j2 test-intel test-e2e test-kvm test-linux test-fuzz test-unit race

test-unit: test-setup
	$(GOTEST) $(PLAIN)

test-kvm: test-setup
	$(GOTEST) -run '$(HEADER_TESTS)' ./kvm
	$(GOTEST) -p 1 $(ON_RING3) -skip '$(HEADER_TESTS)' $(RING3)
	$(GOTEST) -p 1 $(ABOVE_VMM)

test-linux: test-setup
	$(GOTEST) -p 1 $(ON_LINUX) -run '^TestLinux' $(LINUX)
	RAMIFY_HOST=emulated $(GOTEST) $(ON_RING3) -tags linuxguest -run '^TestCgroup' ./vmm/daemon

test-intel: test-setup
	$(EMUEXEC) -host intel tests/intel/check --tracker bitmap --cpus 2
	$(GOTEST) $(ON_INTEL) -run '^TestLinuxBranchesWithoutTSCOffsets' ./vmm

test-e2e: test-setup
	$(GOTEST) -p 1 $(END_TO_END)

# From the seeds alone, so that it takes as long on every machine.
test-fuzz: test-setup
	corpus=$$(mktemp -d) && trap 'rm -r "$$corpus"' EXIT && tests/fuzz/run 100x "$$corpus"

# These drive ramify with other projects' clients, which need more than Debian's packages.
test-outside: test-setup kube
	@.ci/setup outside
	$(if $(OUTSIDE),$(GOTEST) -p 1 -tags outside $(OUTSIDE))

soak:
	@$(MAKE) --no-print-directory -j2 soak-main soak-intel

soak-main: test-setup
	$(SOAK) $(ON_RING3) -tags soak -run Soak -skip SoakLinux ./tests/faults ./tests/soak
	$(SOAK) $(ON_RING3) -run TestModel ./vmm -rapid.checks 300 -rapid.seed 0
	$(SOAK) -tags soak -run Soak ./tests/migrate
	$(SOAK) -tags soak -run SoakLinux ./tests/soak
	$(SOAK) $(ON_LINUX),soak -run SoakLinux ./vmm/daemon
	$(SOAK) $(ON_LINUX) -run AnyInstantOfBoot ./vmm -boot-instants 100
	$(SOAK) ./tests/clocks -suspension 5m
	$(SOAK) ./tests/sandbox -run POSIX -slow-posix
	tests/upgrade/run
	tests/install/run

soak-intel: test-setup
	tests/intel/soak $(VARIANTS)

# The race detector needs cgo.
race: test-setup
	CGO_ENABLED=1 $(GOTEST) -race $(ON_RING3) -run ManyMachines ./vmm

mutate: test-setup
	go run ./tests/mutate

# microsandbox's makers publish it in an npm package, which is only unpacked.
bench: test-setup kube
	@.ci/setup bench
	@[ -x '$(MSB_DIR)/package/bin/msb' ] || { mkdir -p '$(MSB_DIR)' && cd '$(MSB_DIR)' && \
		tar xf "$$(npm pack --silent @superradcompany/microsandbox-linux-x64-gnu@$(MSB_VERSION))"; } || \
		echo "microsandbox is left out, since it could not be fetched with npm." >&2
	PATH='$(MSB_DIR)/package/bin':"$$PATH":/usr/sbin:/sbin ramify bench all --out bench-results
	@if .ci/kubernetes >/dev/null; then $(SOAK) -tags outside -run '^$$' -bench Cluster -benchtime 1x ./tests/kube >bench-results/kubernetes.txt; \
		grep '^me[td]\|^MISSED' bench-results/kubernetes.txt; else echo "Kubernetes is left out." >&2; fi

fuzz: test-setup
	EMUEXEC='$(CURDIR)/$(EMUEXEC)' tests/fuzz/run $(FUZZTIME) '$(CACHE)/fuzz' '$(FUZZ)'

lint: build-setup
	@files=$$(gofmt -l .) && [ -z "$$files" ] || { echo "not formatted with gofmt: $$files" >&2; exit 1; }
	@[ -x '$(LINT_DIR)/golangci-lint' ] || \
		GOBIN='$(LINT_DIR)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	'$(LINT_DIR)/golangci-lint' run --allow-parallel-runners ./...
	go vet -tags $(TAGS) ./...
	cd vmm/kube && '$(LINT_DIR)/golangci-lint' run --allow-parallel-runners --config ../../.golangci.yml ./... && go vet ./...
	@[ -x '$(ACTIONLINT_DIR)/actionlint' ] || \
		GOBIN='$(ACTIONLINT_DIR)' go install github.com/rhysd/actionlint/cmd/actionlint@$(ACTIONLINT_VERSION)
	'$(ACTIONLINT_DIR)/actionlint' .github/workflows/*.yml

clean:
	rm -rf bin dist bench-results

# Whatever downloads a module waits for this, also under -j.
build-setup:
	@.ci/setup build

emuexec: build-setup
	go build -o $(EMUEXEC) ./tests/internal/emuexec

test-setup: build emuexec
	@.ci/setup emulated test
	@go -C vmm/daemon/internal/httpapi/v1/testdata/codegen mod download
