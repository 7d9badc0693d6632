# The part of the Makefile that tests against other versions of libraries.

.PHONY: test-oldest test-oldest-quick oldest-build

# The oldest libraries run only on 3.11. Their environment is a layer over the usual one: it has its
# own copy of what the group `oldest` pins, and finds the rest, and our package, beneath.
OLDEST_PY = $(if $(shell $(PYTHON3) -V | grep -F ' 3.11.'),default,3.11)
OLDEST := .envs/oldest
OLDEST_PACKAGES := $(OLDEST)/lib/python3.11/site-packages
OLDEST_INSTALL = PIP_ROOT_USER_ACTION=ignore .envs/$(OLDEST_PY)/bin/python -m pip --quiet \
	--disable-pip-version-check install --no-compile --no-warn-conflicts --target
# pytest 7 cannot end a test that hangs.
OLDEST_PYTEST := PYTHONDONTWRITEBYTECODE= PYTHONPATH=$(CURDIR)/tests/helpers timeout 30m \
	$(OLDEST)/bin/python -m pytest $(PARALLEL) -p oldest -W 'ignore:Unknown config option'

TRACER_TESTS := $(addprefix tests/requests/test_,tracers.py ddtrace_profiler.py versions.py)
LIBRARY_TESTS := tests/api/test_pytest_plugin.py tests/api/test_pytest_profiling.py \
	tests/memory/test_memory_labels.py tests/tasks \
	$(addprefix tests/endpoints/test_,aiohttp.py django.py starlette.py wsgi.py) \
	$(addprefix tests/requests/test_,asgiref.py context.py origins.py queue_time.py stitching.py) \
	tests/process/test_cpu_timers.py::test_greenlets_that_switch_fast_keep_their_own_stacks
QUICK_TESTS := tests/requests/test_versions.py tests/api/test_pytest_plugin.py \
	tests/tasks/test_nest_asyncio.py \
	$(addprefix tests/endpoints/test_,aiohttp.py django.py starlette.py wsgi.py) \
	$(addprefix tests/requests/test_,\
		tracers.py::test_a_forked_child_has_its_spans_and_its_runtime_id \
		tracers.py::test_the_latest_of_three_sources_wins_and_none_outlives_its_block \
		asgiref.py::test_a_job_stands_under_its_task_and_that_tasks_caller \
		stitching.py::test_anyios_workers_get_the_origin_the_stack_and_the_context) \
	$(addprefix tests/tasks/test_,\
		task_graph.py::test_a_route_stands_under_starlettes_middleware_which_has_no_wait_beside_it \
		trio.py::test_a_child_stands_under_the_host_that_waits_for_it_and_has_all_the_time \
		hubs.py::test_greenlets_older_than_the_profiler_each_wait_with_their_own_labels \
		sqlalchemy.py::test_pytests_limit_on_stalls_sees_into_it)

test-oldest: oldest-build $(addsuffix /.installed,$(addprefix $(OLDEST)/,oldest-tracers middle-tracers too-old))
	TRACERS_FOLDER=oldest-tracers $(OLDEST_PYTEST) $(LIBRARY_TESTS) $(TRACER_TESTS) \
		tests/requests/test_too_old.py $(ARGS)
	TRACERS_FOLDER=middle-tracers $(OLDEST_PYTEST) $(TRACER_TESTS) $(ARGS)

test-oldest-quick: oldest-build $(OLDEST)/oldest-tracers/.installed
	TRACERS_FOLDER=oldest-tracers $(OLDEST_PYTEST) $(QUICK_TESTS) $(ARGS)

oldest-build:
	$(MAKE) build PY=$(OLDEST_PY)

$(OLDEST)/.installed: pyproject.toml | oldest-build
	.envs/$(OLDEST_PY)/bin/python -m venv --clear --without-pip $(OLDEST)
	$(OLDEST_INSTALL) $(OLDEST_PACKAGES) --group oldest
	echo 'import site; site.addsitedir("$(CURDIR)/.envs/$(OLDEST_PY)/lib/python3.11/site-packages")' \
		> $(OLDEST_PACKAGES)/usual.pth
	@touch $@

$(OLDEST)/%/.installed: $(OLDEST)/.installed
	rm -rf $(@D)
	$(OLDEST_INSTALL) $(@D) --group $*
	@touch $@
