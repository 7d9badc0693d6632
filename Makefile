# Every target sets up what it needs. Environments live in .envs/, build products in build/.
#
#   make demo       profile the example service, with no Agent
#   make test       run the tests; ARGS="-k name" goes to pytest
#   make test-quick   only those not marked `slow`, in about a minute
#   make build      build the extension in place
#   make env        only create the environment
#   make lint       check formatting, lint and types
#   make format     rewrite the sources in the project's format
#   make test-all   lint, and run every test on every interpreter
#   make bench      measure what the profiler costs, beside its peers; ARGS=--help lists the options
#   make bench-reports  measure each report's time and memory on 100,000 and 1,000,000 samples
#   make accuracy   compare profiles with the truth, beside the same peers; ARGS likewise
#   make programs   install the real programs that it profiles
#   make servers    install gunicorn, uvicorn, uWSGI, Celery and joblib, for `make test`
#   make tracers    install ddtrace and OpenTelemetry, likewise
#   make peers      install those, Datadog's test agent and pyroscope-io, to compare uploads
#   make browser    install headless Chromium and its driver, likewise
#   make terminal   install tmux, likewise
#   make backends   test against a real Collector, speedscope, libcurl 8.23 and Datadog's Agent proxy
#   make backends-build   only build them; BACKENDS="collector speedscope libcurl agent" chooses
#   make screenshot   make docs/report.png again
#   make bench-page   time the HTML report in Chromium, at up to a million samples
#   make soak       long runs, one against a bad Agent, and many repetitions; SOAK_SECONDS=600
#   make cpython-suite  compare CPython's own tests with the profiler off and on
#   make fuzz       fuzz the readers and the parsers; ARGS=--help lists the options
#   make test-sanitized   run the tests on a build with AddressSanitizer and UBSan
#   make test-gvisor      run the tests of coarse CPU clocks under gVisor; needs root
#   make test-patches     test a build made on each version's first release on its latest
#   make test-oldest      test the oldest versions of libraries; test-oldest-quick is CI's share
#   make test-musl        test on a CPython that is built for musl
#   make test-aarch64     test on Debian for arm64, under QEMU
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
# Our own builds take warnings as errors; a user's newer compiler must not break an install.
STRICT := CPPFLAGS="$(CPPFLAGS) -Werror"
# tests/helpers/scheduling.py chooses the number of workers and the order. ARGS=-n0 runs serially.
PARALLEL := -n auto --dist loadfile --no-loadscope-reorder --max-worker-restart 0
# Without cached bytecode, every worker and hundreds of children would compile the same modules.
PYTEST := PYTHONDONTWRITEBYTECODE= $(PYTHON) -m pytest $(PARALLEL)

C_FILES = $(shell find $(wildcard src tests benchmarks) -name '*.[ch]' | sort)
TIDY_FLAGS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -Isrc -isystem build/generated \
	-isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

# A switch left on in the shell would profile the build and the tests, and upload the result.
unexport DDPROF_NATIVE_ENABLED DD_PROFILING_ENABLED

.DEFAULT_GOAL := demo
include make/env.mk

.PHONY: demo test test-quick build lint format test-all test-sanitized test-gvisor test-patches
.PHONY: fuzz screenshot soak cpython-suite clean
.NOTPARALLEL:

demo: build
	$(PYTHON) -m ddprof_native run -o build/demo.pprof examples/service.py

test: build go
	$(PYTEST) $(ARGS)

test-quick: build go
	$(PYTEST) -m "not slow" $(ARGS)

build: env
	$(STRICT) $(PYTHON) setup.py --quiet build_ext --inplace
	@$(MAKE) --silent --no-print-directory $(ENV)/.installed
	@$(PYTHON) -m compileall -q ddprof_native # as pip would

lint: build $(ENV)/.lint-tools $(BIOME)
	$(ENV)/bin/ruff check .
	$(ENV)/bin/ruff format --check .
	$(ENV)/bin/mypy
	$(ENV)/bin/mypy --ignore-missing-imports --follow-imports=silent benchmarks testbed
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
copy_tree = mkdir -p $(1) && cp -a ddprof_native src tests testbed examples docs benchmarks \
	setup.py pyproject.toml MANIFEST.in README.md LICENSE licenses Makefile make packaging $(1) \
	&& rm -f $(1)/ddprof_native/*.so
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# The C units bring their own sanitizers. Leaks are not checked: the interpreter's would drown ours.
# The C++ library is preloaded for the exceptions that greenlet throws.
# Chromium does not start under the preload, and the copy is no git repository to install from.
NOT_SANITIZED := tests/c tests/reports/test_html_page.py tests/project/test_install.py
test-sanitized: build go
	rm -rf build/sanitized/src build/sanitized/tests && $(call copy_tree,build/sanitized)
	cd build/sanitized && CFLAGS="-O1 -g $(SANITIZE)" LDFLAGS="$(SANITIZE)" \
		$(CURDIR)/$(PYTHON) setup.py --quiet build_ext --inplace
	cd build/sanitized && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
		$(CURDIR)/$(PYTHON) -m pytest --capture=sys $(addprefix --ignore ,$(NOT_SANITIZED)) $(ARGS)

test-gvisor: build gvisor
	runsc --network=none --ignore-cgroups do $(PYTHON) -m pytest -p no:cacheprovider \
		tests/sampling/test_coarse_clocks.py $(ARGS)

# CPython's private layouts move between patch releases, and one wheel must serve them all.
test-patches: $(addprefix test-patches-,$(INTERPRETERS))

test-patches-%:
	$(MAKE) env PY=$(FIRST_RELEASE)
	$(MAKE) build PY=$*
	rm -rf build/patches && $(call copy_tree,build/patches)
	cd build/patches && $(CURDIR)/.envs/$(FIRST_RELEASE)/bin/python setup.py --quiet build_ext --inplace
	cd build/patches && PYTHONPATH=$$PWD $(CURDIR)/.envs/$*/bin/python -m pytest \
		$(PARALLEL) -m interpreter $(ARGS)
test-patches-%: FIRST_RELEASE = $(*:t=).0$(if $(filter %t,$*),t)

fuzz: build clang $(ENV)/.fuzz-tools
	$(PYTHON) tests/fuzz/run.py $(ARGS)

screenshot: build servers browser
	@test -d /usr/share/doc/fonts-inter -a -x /usr/bin/pngquant || $(APT_INSTALL) fonts-inter pngquant
	$(PYTHON) tools/screenshot.py docs/report.png

SOAK_SECONDS ?= 600
soak: build tracers
	$(PYTHON) tests/soak/soak.py $(SOAK_SECONDS)
	$(PYTHON) tests/soak/long_run.py $(SOAK_SECONDS)
	set -e; for each in forks cycles interruptions; do $(PYTHON) tests/soak/repeat.py $$each 5000; done
	set -e; for each in file agent; do $(PYTHON) tests/soak/sigterms.py $$each 2000; done
	$(PYTHON) tests/soak/timer_signals.py 1000000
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

include make/backends.mk make/bench.mk make/libraries.mk make/platforms.mk packaging/wheels.mk
