"""A real library that is too old gets one message, and the program runs and is sampled as ever."""

import sys
import textwrap
from pathlib import Path

import pytest
from support import messages, run_code, run_python
from tracers import DdtraceSink

TOO_OLD = Path(sys.prefix, "too-old")
pytestmark = pytest.mark.skipif(not TOO_OLD.exists(), reason="needs `make test-oldest`")

LACKS = "ddprof-native: profiles will lack what comes from {}: it is too old; we need {} or later"
GREENLET = LACKS.format("greenlet 2.0.2", "3.0.3")

# For each library: its imports, a use of it that calls work(), and what we should say.
CASES = {
    "anyio": (
        "import anyio, anyio._backends._asyncio",
        "anyio.run(anyio.run_sync_in_worker_thread, work)",
        [LACKS.format("AnyIO 2.2.0", "3.0.0")],
    ),
    "asgiref": (
        "from asgiref.sync import async_to_sync, sync_to_async",
        "async_to_sync(sync_to_async(work))()",
        [LACKS.format("asgiref 3.7.2", "3.8.0")],
    ),
    "ddtrace": (
        "import ddtrace",
        "ddtrace.tracer.wrap()(work)()",
        [LACKS.format("ddtrace 1.20.0", "2.0.0")],
    ),
    "greenlet": ("import greenlet", "greenlet.greenlet(work).switch()", [GREENLET]),
    "eventlet on that greenlet": (
        "import eventlet, eventlet.queue",
        "eventlet.spawn(work).wait()",
        [GREENLET],
    ),
    "gevent": (
        "import gevent",
        "gevent.spawn(work).get()",
        [GREENLET, LACKS.format("gevent 22.10.2", "23.9.0")],
    ),
    "nest_asyncio": (
        "import asyncio, nest_asyncio",
        "nest_asyncio.apply(); asyncio.run(asyncio.to_thread(work))",
        [LACKS.format("nest_asyncio 1.4.2", "1.4.3")],
    ),
    "trio": (
        "import trio",
        "trio.run(trio.to_thread.run_sync, work)",
        [LACKS.format("Trio 0.18.0", "0.19.0")],
    ),
}
PROGRAM = """
import ddprof_native
{early}
def work():
    burn_until_sampled()
for _ in range(2):
    with ddprof_native.record() as recording:
        {imports}
        {use}
    print(bool(recording.profile.filter(function="work").samples))
"""


@pytest.mark.parametrize("is_imported_first", [False, True])
@pytest.mark.parametrize("library", CASES)
def test_one_message_names_it_and_nothing_is_harmed(library, is_imported_first):
    imports, use, expected = CASES[library]
    source = PROGRAM.format(early=imports if is_imported_first else "", imports=imports, use=use)
    with DdtraceSink() as sink:
        result = run_code(source, env=sink.env | {"PYTHONPATH": TOO_OLD})

    assert result.stdout == "True\nTrue\n"
    assert sorted(messages(result.stderr)) == sorted(expected)


def test_a_ddtrace_that_is_too_old_still_shares_its_runtime_id(ddprof_agent):
    source = """
        import os, ddprof_native, ddtrace
        with ddprof_native.Profiler():
            if os.fork():
                os.wait()
            burn_until_sampled()
            print(ddtrace.internal.runtime.get_runtime_id())
    """
    with DdtraceSink() as sink:
        env = sink.env | {"PYTHONPATH": TOO_OLD, "DDPROF_NATIVE_AGENT_URL": ddprof_agent.url}
        child, parent = run_code(source, env=env).stdout.split()

    assert child != parent
    ours = [upload.tags["runtime-id"].replace("-", "") for upload in ddprof_agent.wait(2)]
    assert ours == [child, parent]


def test_an_old_pytest_runs_its_tests_but_checks_no_limit(tmp_path):
    source = """
        import pytest
        def test_plain(): pass
        def test_fixture(ddprof): assert ddprof.stop().filter(function="absent").samples == []
        @pytest.mark.ddprof_limit(cpu="1h")
        def test_limited(): pass
    """
    (tmp_path / "test_theirs.py").write_text(textwrap.dedent(source))
    env = {"PYTHONPATH": TOO_OLD, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*arguments, status):
        command = "-m", "pytest", "-p", "ddprof_native._pytest.plugin", *arguments
        return run_python(*command, env=env, cwd=tmp_path, status=status).stdout

    cause = "pytest 6.2.5 is too old to profile tests; we need 7.0.0 or later"
    assert "too old" not in run("-k", "not limited", status=0)
    assert run("--ddprof", "-k", "not limited", status=0).count(cause) == 1
    output = run(status=1)
    assert f"ddprof_limit: {cause}" in output
    assert "2 passed, 1 error" in output
