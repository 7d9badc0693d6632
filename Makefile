# Every target sets up what it needs. Environments live in .envs/, build products in build/.
#
#   make demo       profile the example service, with no Agent
#   make test       run the tests; ARGS="-k name" goes to pytest
#   make build      build the extension in place
#   make env        only create the environment
#   make lint       check formatting, lint and types
#   make format     rewrite the sources in the project's format
#   make test-all   lint, and run every test on every interpreter
#   make bench      measure what the profiler costs, beside its peers; ARGS=--help lists the options
#   make bench-reports  measure each report's time and memory on 100,000 and 1,000,000 samples
#   make accuracy   compare profiles with the truth, beside the same peers; ARGS likewise
#   make servers    install gunicorn, uvicorn, uWSGI and gevent, so that `make test` covers them
#   make tracers    install ddtrace and OpenTelemetry, likewise
#   make peers      install those, Datadog's test agent and pyroscope-io, to compare uploads
#   make browser    install headless Chromium and its driver, likewise
#   make screenshot   make docs/report.png again
#   make bench-page   time the HTML report in Chromium, at up to a million samples
#   make soak       a long run against a bad Agent, and many repetitions; SOAK_SECONDS=600
#   make cpython-suite  compare CPython's own tests with the profiler off and on
#   make fuzz       fuzz the readers and the pprof loader; ARGS=--help lists the options
#   make test-sanitized   run the tests on a build with AddressSanitizer and UBSan
#   make test-patches     test a build made on each version's first release on its latest
#   make wheels     build a source archive, and from it a self-contained wheel for each interpreter
#   make test-wheels      test them, also on a minimal Debian; needs root
#   make clean      remove build products, but keep the environments
#
# WITH_MEMORY=1 turns `memory` on in the soak, and in the tests of forks, exits and servers.
# PY=3.14 (or 3.14t, or 3.14.0) takes that interpreter from conda-forge, through micromamba.

PY ?= default
PYTHON3 ?= python3
INTERPRETERS := 3.11 3.12 3.13 3.14 3.15 3.14t

ENV := .envs/$(PY)
PYTHON := $(ENV)/bin/python
PIP := PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip --quiet --disable-pip-version-check
BIOME_VERSION := 2.4.10
BIOME := .envs/biome-$(BIOME_VERSION)/bin/biome
# CI runs two makes side by side, and no installer expects company. The lock is taken on this file,
# which is always there, and which `make clean` cannot remove under a holder.
ALONE := flock $(CURDIR)/Makefile
CONDA_CREATE := $(ALONE) micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
APT_INSTALL := $(ALONE) $(if $(filter 0,$(shell id -u)),,sudo) sh -c \
	'apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$$@"' apt-install
# Our own builds take warnings as errors; a user's newer compiler must not break an install.
STRICT := CPPFLAGS="$(CPPFLAGS) -Werror"

C_FILES = $(shell find $(wildcard src tests benchmarks) -name '*.[ch]' | sort)
TIDY_FLAGS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -Isrc -isystem build/generated \
	-isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

export PATH := $(PATH):$(CURDIR)/.envs/go/bin
# A switch left on in the shell would profile the build and the tests, and upload the result.
unexport DDPROF_NATIVE_ENABLED DD_PROFILING_ENABLED

.PHONY: demo test build env lint format test-all bench accuracy bench-env clean system-packages go
.PHONY: servers tracers peers soak cpython-suite
.PHONY: bench-reports fuzz test-sanitized test-patches clang
.PHONY: browser screenshot bench-page
.NOTPARALLEL:

demo: build
	$(PYTHON) -m ddprof_native run -o build/demo.pprof examples/service.py

test: build go
	$(PYTHON) -m pytest $(ARGS)

build: env
	$(STRICT) $(PYTHON) setup.py --quiet build_ext --inplace
	@$(MAKE) --silent --no-print-directory $(ENV)/.installed
	@$(PYTHON) -m compileall -q ddprof_native # as pip would

env: $(ENV)/.test-tools

lint: build $(ENV)/.lint-tools $(BIOME)
	$(ENV)/bin/ruff check .
	$(ENV)/bin/ruff format --check .
	$(ENV)/bin/mypy
	$(ENV)/bin/mypy --ignore-missing-imports benchmarks
	$(ENV)/bin/reno --quiet lint
	$(BIOME) ci --error-on-warnings --colors=off
	@echo clang-format; $(ENV)/bin/clang-format --dry-run --Werror $(C_FILES)
	@echo clang-tidy; printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -I{} $(ENV)/bin/clang-tidy --quiet {} -- $(TIDY_FLAGS)

format: $(ENV)/.lint-tools $(BIOME)
	$(BIOME) check --write --linter-enabled=false
	$(ENV)/bin/ruff check --quiet --select I --fix .
	$(ENV)/bin/ruff format .
	@echo clang-format; $(ENV)/bin/clang-format -i $(C_FILES)

test-all: lint
	set -e; for py in $(INTERPRETERS); do $(MAKE) test PY=$$py; done
	$(MAKE) test-patches

# Both run in a copy of the tree, as the tests and their children import from the current folder.
copy_tree = mkdir -p $(1) && cp -a ddprof_native src tests examples docs benchmarks setup.py \
	pyproject.toml MANIFEST.in README.md LICENSE licenses Makefile packaging $(1) \
	&& rm -f $(1)/ddprof_native/*.so
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# The C units bring their own sanitizers. Leaks are not checked: the interpreter's would drown ours.
test-sanitized: build go
	rm -rf build/sanitized/src build/sanitized/tests && $(call copy_tree,build/sanitized)
	cd build/sanitized && CFLAGS="-O1 -g $(SANITIZE)" LDFLAGS="$(SANITIZE)" \
		$(CURDIR)/$(PYTHON) setup.py --quiet build_ext --inplace
	cd build/sanitized && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" \
		$(CURDIR)/$(PYTHON) -m pytest --capture=sys --ignore tests/c $(ARGS)

# CPython's private layouts move between patch releases, and one wheel must serve them all.
test-patches: $(addprefix test-patches-,$(INTERPRETERS))

test-patches-%:
	$(MAKE) env PY=$(FIRST_RELEASE)
	$(MAKE) build PY=$*
	rm -rf build/patches && $(call copy_tree,build/patches)
	cd build/patches && $(CURDIR)/.envs/$(FIRST_RELEASE)/bin/python setup.py --quiet build_ext --inplace
	cd build/patches && PYTHONPATH=$$PWD $(CURDIR)/.envs/$*/bin/python -m pytest -m interpreter $(ARGS)
test-patches-%: FIRST_RELEASE = $(*:t=).0$(if $(filter %t,$*),t)

fuzz: build clang $(ENV)/.fuzz-tools
	$(PYTHON) tests/fuzz/run.py $(ARGS)

clang:
	@test -e "$$(clang -print-file-name=libclang_rt.fuzzer-$$(uname -m).a 2>/dev/null)" \
		|| test -e "$$(clang -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer.a" \
		|| $(APT_INSTALL) clang libclang-rt-dev llvm

bench: build/floor.so
	@set -e; for py in 3.11 3.14; do $(MAKE) --silent build bench-env PY=$$py >&2; done
	@$(MAKE) --silent env PY=3.15 >&2
	@.envs/3.11/bin/python benchmarks/bench.py $(ARGS)

bench-reports: build go
	@$(PYTHON) benchmarks/reports.py $(ARGS)

accuracy:
	@set -e; for py in $(INTERPRETERS); do $(MAKE) --silent build PY=$$py >&2; done
	@$(MAKE) --silent bench-env PY=3.14 >&2
	@.envs/3.11/bin/python benchmarks/accuracy.py $(ARGS)

# The peers live apart, because we behave differently where ddtrace is installed.
bench-env: .envs/bench-$(PY)/.peers

.envs/bench-$(PY)/.peers: pyproject.toml | env
	$(PYTHON) -m venv $(@D)
	$(PIP) --python $(@D)/bin/python install --group bench
	@touch $@

build/floor.so: benchmarks/floor.c | system-packages
	@mkdir -p build
	@$(CC) -O2 -Wall -Wextra -Werror -shared -fPIC -pthread -o $@ $<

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

screenshot: build servers browser
	@test -d /usr/share/doc/fonts-inter -a -x /usr/bin/pngquant || $(APT_INSTALL) fonts-inter pngquant
	PYTHONPATH=tests/helpers $(PYTHON) tools/screenshot.py docs/report.png

bench-page: build browser
	@PYTHONPATH=tests/helpers $(PYTHON) benchmarks/page.py $(ARGS)

$(BIOME):
	@command -v micromamba >/dev/null || { echo "Biome, which lints the HTML report's script and" \
		"styles, comes from conda-forge: put micromamba on the PATH." >&2; exit 1; }
	$(CONDA_CREATE) $(CURDIR)/.envs/biome-$(BIOME_VERSION) biome=$(BIOME_VERSION)

SOAK_SECONDS ?= 600
soak: build
	$(PYTHON) tests/soak/soak.py $(SOAK_SECONDS)
	set -e; for each in forks cycles interruptions; do $(PYTHON) tests/soak/repeat.py $$each 5000; done
	EXIT_REPEATS=200 $(PYTHON) -m pytest --quiet tests/process/test_exit.py -k every_way_out

# Most builds of CPython leave its tests out. Debian's has them in a package.
SUITE_PYTHON ?= /usr/bin/python3
cpython-suite: env
	@$(SUITE_PYTHON) -c 'import test.test_context' 2>/dev/null || $(APT_INSTALL) python3-dev \
		"$$($(SUITE_PYTHON) -c 'import sys; print("libpython3.%d-testsuite" % sys.version_info[1])')"
	$(SUITE_PYTHON) -m venv --clear --without-pip .envs/suite
	$(PIP) --python .envs/suite/bin/python install .
	.envs/suite/bin/python tests/soak/cpython_suite.py $(ARGS)

clean:
	rm -rf build ddprof_native/*.so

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
	[ -z "$$missing" ] || { echo Installing $$missing; $(APT_INSTALL) $$missing; }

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
	$(ALONE) env $(STRICT) PYTHONWARNINGS=ignore $(PIP) install --no-build-isolation \
		--config-settings editable_mode=compat --editable .
	@touch $@

include packaging/wheels.mk
