# The part of the Makefile that builds and tests what is distributed.

.PHONY: wheels sdist wheel test-wheels
TOOLS := .envs/wheels
TOOLS_PATH := PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH"
STATIC := build/static

wheels: sdist
	set -e; for py in $(INTERPRETERS); do $(MAKE) wheel PY=$$py; done

sdist: $(TOOLS)/.installed
	rm -rf dist *.egg-info/SOURCES.txt
	$(TOOLS)/bin/python -m build --quiet --sdist

# From the source archive, so that a file which it lacks is noticed. LDSHARED is set because a conda
# interpreter's own would link against its environment.
wheel: env $(STATIC)/lib/libcurl.so
	rm -rf build/wheel
	CPPFLAGS="-I$(CURDIR)/$(STATIC)/include" LDSHARED="$(CC) -shared" \
		LDFLAGS="-L$(CURDIR)/$(STATIC)/lib -Wl,--exclude-libs,ALL,--gc-sections" \
		$(PIP) wheel --no-cache-dir --no-build-isolation --no-deps -w build/wheel dist/*.tar.gz
	$(TOOLS_PATH) auditwheel repair --strip -w dist build/wheel/*.whl

test-wheels: build build/minimal-system $(TOOLS)/.installed
	$(PYTHON) -m pytest tests/wheels/check_wheels.py $(ARGS)

$(TOOLS)/.installed: pyproject.toml | env
	$(PYTHON3) -m venv $(TOOLS)
	$(PIP) --python $(TOOLS)/bin/python install --group wheels
	@touch $@

build/curl-source:
	@command -v dpkg-source >/dev/null || $(APT_INSTALL) dpkg-dev
	packaging/fetch-source.sh curl $@

$(STATIC)/lib/libcurl.so: packaging/build-libraries.sh | build/curl-source $(TOOLS)/.installed
	@test -f "$$($(CC) -print-file-name=libssl.a)" || $(APT_INSTALL) libssl-dev
	$(TOOLS_PATH) packaging/build-libraries.sh build/curl-source $(STATIC)

build/minimal-system:
	@command -v debootstrap >/dev/null || $(APT_INSTALL) debootstrap
	packaging/minimal-system.sh $@
