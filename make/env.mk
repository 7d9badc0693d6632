# The part of the Makefile that installs things: system packages, interpreters, tools and libraries.

.PHONY: env system-packages go clang servers tracers peers browser terminal

BIOME_VERSION := 2.4.10
BIOME := .envs/biome-$(BIOME_VERSION)/bin/biome
# CI runs two makes side by side, and two installers must not run at once. The lock is taken on the
# Makefile, which always exists and which `make clean` does not remove.
INSTALL_LOCK := flock $(CURDIR)/Makefile
CONDA_CREATE := $(INSTALL_LOCK) micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
APT_INSTALL := $(INSTALL_LOCK) make/apt-install.sh

export PATH := $(PATH):$(CURDIR)/.envs/go/bin

env: $(ENV)/.test-tools

servers: env $(ENV)/.servers-tools

# In a folder that only their tests' children see, as we behave differently beside ddtrace.
tracers: $(ENV)/tracers/.installed
peers: tracers $(ENV)/peers/.installed

$(ENV)/%/.installed: pyproject.toml | env
	rm -rf $(@D)
	$(PIP) install --target $(@D) --group $*
	@touch $@

# Playwright only drives Debian's browser, and fetches none of its own.
browser: $(ENV)/.browser-tools
	@command -v chromium-headless-shell >/dev/null \
		|| $(APT_INSTALL) --no-install-recommends chromium-headless-shell fonts-dejavu-core

terminal:
	@command -v tmux >/dev/null || $(APT_INSTALL) --no-install-recommends tmux

clang:
	@test -e "$$(clang -print-file-name=libclang_rt.fuzzer-$$(uname -m).a 2>/dev/null)" \
		|| test -e "$$(clang -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer.a" \
		|| $(APT_INSTALL) clang libclang-rt-dev llvm

$(BIOME):
	@command -v micromamba >/dev/null || { echo "Biome, which lints the HTML report's script and" \
		"styles, comes from conda-forge: put micromamba on the PATH." >&2; exit 1; }
	$(CONDA_CREATE) $(CURDIR)/.envs/biome-$(BIOME_VERSION) biome=$(BIOME_VERSION)

# Without apt, the build itself names what is missing.
system-packages:
	@command -v apt-get >/dev/null || exit 0; \
	has_header() { echo "#include <$$1>" | $(CC) $(CPPFLAGS) -E - >/dev/null 2>&1; }; \
	has_python() { $(PYTHON3) -c "$$1" 2>/dev/null; }; \
	missing=$$( \
		has_header stdio.h || echo build-essential; \
		has_header protobuf-c/protobuf-c.h || echo libprotobuf-c-dev; \
		has_header curl/curl.h || echo libcurl4-openssl-dev; \
		has_header zlib.h || echo zlib1g-dev; \
		command -v protoc-c >/dev/null || echo protobuf-c-compiler; \
		command -v git >/dev/null || echo git; \
		command -v openssl >/dev/null || echo openssl; \
		has_python 'import ensurepip' || echo python3-venv; \
		has_python 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' \
			|| echo python3-dev); \
	[ -z "$$missing" ] || $(APT_INSTALL) $$missing

# The tests open our files with `go tool pprof`, which recent Go compiles on first use.
go:
	@command -v go >/dev/null \
		|| { command -v micromamba >/dev/null && $(CONDA_CREATE) $(CURDIR)/.envs/go go-nocgo; } \
		|| $(APT_INSTALL) golang-go
	@env go tool -n pprof >/dev/null

$(PYTHON): | system-packages
ifeq ($(PY),default)
	$(PYTHON3) -m venv $(ENV)
else
	@command -v micromamba >/dev/null || { echo "PY=$(PY) needs micromamba on the PATH." \
		"Leave PY out to use $(PYTHON3)." >&2; exit 1; }
	$(CONDA_CREATE) $(CURDIR)/$(ENV) pip python=$(PY:t=) $(if $(filter %t,$(PY)),python-freethreading)
endif

$(ENV)/.%-tools: pyproject.toml | $(PYTHON)
	$(PIP) install 'pip>=25.1'
	$(PIP) install --group $*
	@touch $@

# The compat mode adds a plain path. The default's import hook would load modules at every start,
# and so hide any that our own start path loads. setuptools is pinned, so its notice is noise.
$(ENV)/.installed: pyproject.toml setup.py ddprof_native/ddprof_native.pth
	$(INSTALL_LOCK) env $(STRICT) PYTHONWARNINGS=ignore $(PIP) install --no-build-isolation \
		--config-settings editable_mode=compat --editable .
	@touch $@
