# The part of the Makefile that tests against real backends. Each has a file in tests/backends/.

.PHONY: backends backends-build recent-go

BACKENDS ?= collector speedscope libcurl agent
PARTS := .envs/backends

# What tests/backends/*/go.mod ask for. Debian 12's Go is too old even to fetch a newer one.
GO_VERSION := 1.26
# The first with two wakeup descriptors.
LIBCURL_VERSION := 8.23.0

backends: build backends-build
	$(PYTEST) $(BACKENDS:%=tests/backends/test_real_%.py) $(ARGS)

backends-build: $(BACKENDS:%=$(PARTS)/%/.built)

WITH_GO := PATH="$(CURDIR)/.envs/go-$(GO_VERSION)/bin:$$PATH" GOTOOLCHAIN=local

recent-go:
	@printf '%s\n' go$(GO_VERSION) "$$($(WITH_GO) go env GOVERSION 2>/dev/null)" | sort -V -C \
		|| $(CONDA_CREATE) $(CURDIR)/.envs/go-$(GO_VERSION) 'go-nocgo>=$(GO_VERSION)'

# Each runs for seconds, so it is the build that should be fast: no optimisation, inlining or DWARF.
# The standard library keeps its default flags, as `make go` has compiled most of it with those.
$(PARTS)/%/.built: $(addprefix tests/backends/%/,main.go go.mod go.sum) | recent-go
	cd $(<D) && $(WITH_GO) GOGC=400 go build -buildvcs=false \
		-gcflags='all=-N -l -dwarf=false' -gcflags=std= -ldflags='-s -w' -o $(CURDIR)/$(@D)/$* .
	@touch $@

export PATH := $(PATH):$(CURDIR)/.envs/node/bin

$(PARTS)/speedscope/.built: $(addprefix tests/backends/speedscope/,package.json package-lock.json)
	@command -v npm >/dev/null || $(CONDA_CREATE) $(CURDIR)/.envs/node nodejs
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier
	@touch $@

$(PARTS)/libcurl/.built: make/backends.mk
	rm -rf $(@D)
	$(CONDA_CREATE) $(CURDIR)/$(@D) libcurl=$(LIBCURL_VERSION)
	@touch $@
