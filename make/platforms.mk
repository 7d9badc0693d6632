# The part of the Makefile that tests on other platforms. Both targets need Debian on x86-64, and
# keep what they fetch and build in .envs/. ARGS replaces their choice of tests.

.PHONY: test-musl test-aarch64 musl-packages aarch64-packages

# The tests marked `interpreter`, and those of uploads. Some of test_install.py only have that name.
PLATFORM_TESTS = $(or $(ARGS),--ignore tests/project \
	-k "interpreter or test_uploads.py or test_delivery.py")
DEBIAN_PYTHON := /usr/bin/python3

install_missing = @missing=$$(for package in $(1); do \
		dpkg-query -W -f '$${db:Status-Abbrev}' $$package 2>/dev/null | grep -q ^ii || echo $$package; \
	done); [ -z "$$missing" ] || $(APT_INSTALL) --no-install-recommends $$missing

# Keeps the objects of the last build.
refresh_tree = mkdir -p $(1) && find $(1) -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} + \
	&& $(call copy_tree,$(1))
install_tree = cd $(1) && PYTHONWARNINGS=ignore $(2) -m pip --quiet \
	--disable-pip-version-check install --no-build-isolation \
	--config-settings editable_mode=compat --editable .

MUSL := $(CURDIR)/.envs/musl
MUSL_PYTHON := $(MUSL)/venv/bin/python
MUSL_LIBRARIES := $(patsubst %,$(MUSL)/.%,zlib libffi sqlite protobuf_c openssl)

test-musl: export PIP_ROOT_USER_ACTION := ignore
test-musl: $(MUSL)/.test-tools $(MUSL)/.curl
	$(call refresh_tree,build/musl)
	export CPPFLAGS="-I$(MUSL)/static/include -Werror" \
		LDFLAGS="-L$(MUSL)/static/lib -Wl,--exclude-libs,ALL"; \
		$(call install_tree,build/musl,$(MUSL_PYTHON))
	cd build/musl && PATH=$(MUSL)/prefix/bin:$$PATH PYTHONDONTWRITEBYTECODE= \
		$(MUSL_PYTHON) -m pytest $(PARALLEL) $(PLATFORM_TESTS)

musl-packages: system-packages
	$(call install_missing,python3 dpkg-dev cmake pkgconf tcl)

$(MUSL)/.musl: | musl-packages
$(MUSL_LIBRARIES): $(MUSL)/.musl
$(MUSL)/.python: $(MUSL_LIBRARIES)
$(MUSL)/.musl $(MUSL_LIBRARIES) $(MUSL)/.python:
	packaging/musl-python.sh $(@F:.%=%) $(MUSL)/prefix
	@touch $@

$(MUSL)/.curl: $(MUSL_LIBRARIES) | build/curl-source
	CC=$(MUSL)/prefix/bin/cc CMAKE_PREFIX_PATH=$(MUSL)/prefix \
		packaging/build-libraries.sh build/curl-source $(MUSL)/static
	@touch $@

# pip asks the interpreter's C library which wheels fit, and so takes those for musllinux.
$(MUSL)/.test-tools: pyproject.toml $(MUSL)/.python | env
	$(MUSL)/prefix/bin/python3 -m venv --clear --without-pip $(MUSL)/venv
	$(PIP) --python $(MUSL_PYTHON) install --group test pip
	@touch $@

ARM := $(CURDIR)/.envs/aarch64
ARM_PYTHON := $(ARM)/venv/bin/python
ARM_CC := aarch64-linux-gnu-gcc --sysroot=$(ARM)/root

# On one core, three need Linux 6.12, and the last two need a faster processor. See docs/install.md.
NOT_EMULATED := 'tests/requests/test_origins.py::test_short_jobs_of_two_tasks_never_swap_origins' \
	'tests/sampling/test_cpu.py::test_short_jobs_on_one_core_get_the_cpu_that_their_workers_measured[ticks]' \
	'tests/sampling/test_cpu.py::test_threads_too_many_to_have_a_sample_each_keep_their_cpu[ticks]' \
	'tests/tasks/test_hubs.py::test_a_greenlet_that_holds_up_the_hub_is_a_stall_and_one_that_yields_is_not' \
	'tests/process/test_non_interference.py::test_many_threads_in_deep_calls_and_generators_with_an_eager_collector'

# The environment's interpreter is a link to /usr/bin/python3. So it is this machine's while the
# extension is cross-compiled, and the guest's while that is tested.
test-aarch64: export PIP_ROOT_USER_ACTION := ignore
test-aarch64: $(ARM)/.system $(ARM)/.test-tools
	$(call refresh_tree,build/aarch64)
	export $(STRICT) CC="$(ARM_CC)" LDSHARED="$(ARM_CC) -shared" \
		SETUPTOOLS_EXT_SUFFIX=".$$($(ARM_PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')-aarch64-linux-gnu.so"; \
		$(call install_tree,build/aarch64,$(ARM_PYTHON))
	$(ARM_PYTHON) -m compileall -q build/aarch64/ddprof_native build/aarch64/tests/helpers
	packaging/run-on-arm64.sh $(ARM) build/aarch64 $(ARM_PYTHON) -m pytest --color=no \
		$(if $(ARGS),,-m "not timing" $(addprefix --deselect ,$(NOT_EMULATED))) $(PLATFORM_TESTS)

aarch64-packages: system-packages
	$(call install_missing,qemu-system-arm gcc-aarch64-linux-gnu python3-dev python3-venv cpio)

$(ARM)/.system: packaging/arm64-system.sh | aarch64-packages
	packaging/arm64-system.sh $(ARM)
	@touch $@

$(ARM)/.test-tools: pyproject.toml | aarch64-packages env
	$(DEBIAN_PYTHON) -m venv --clear --without-pip $(ARM)/venv
	$(PIP) --python $(ARM_PYTHON) install --group test pip --only-binary :all: \
		--platform manylinux2014_aarch64 $$(seq -f '--platform manylinux_2_%g_aarch64' 17 36) \
		--target $$(echo $(ARM)/venv/lib/*/site-packages)
	@touch $@
