# The part of the Makefile that runs benchmarks/.

.PHONY: bench bench-reports bench-page accuracy programs bench-env gvisor

bench: build/floor.so build/coarse_clocks.so gvisor
	@set -e; for py in 3.11 3.14; do $(MAKE) --silent build programs bench-env PY=$$py >&2; done
	@$(MAKE) --silent env PY=3.15 >&2
	@.envs/3.11/bin/python -m benchmarks.cost $(ARGS)

bench-reports: build go
	@$(PYTHON) -m benchmarks.reports $(ARGS)

bench-page: build browser
	@$(PYTHON) -m benchmarks.reports.page $(ARGS)

accuracy:
	@set -e; for py in $(INTERPRETERS); do $(MAKE) --silent build programs PY=$$py >&2; done
	@$(MAKE) --silent bench-env PY=3.14 >&2
	@.envs/3.11/bin/python -m benchmarks.accuracy $(ARGS)

# The real programs' and servers' libraries, in a folder that ours and the peers both import from.
programs: $(ENV)/programs/.installed

# The peers live apart, because we behave differently where ddtrace is installed.
bench-env: .envs/bench-$(PY)/.peers

.envs/bench-$(PY)/.peers: pyproject.toml | env
	$(PYTHON) -m venv $(@D)
	$(PIP) --python $(@D)/bin/python install --group bench
	@touch $@

build/%.so: benchmarks/cost/%.c | system-packages
	@mkdir -p build
	@$(CC) -O2 -D_GNU_SOURCE -Wall -Wextra -Werror -shared -fPIC -pthread -o $@ $<

gvisor:
	@command -v runsc >/dev/null || $(APT_INSTALL) runsc >&2
