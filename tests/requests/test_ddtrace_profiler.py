"""We say so when the real ddtrace's profiler uploads beside us, and only then."""

import sys

import pytest
from support import messages, program, run_python
from tracers import TRACERS, DdtraceSink, needs_tracers

pytestmark = [needs_tracers, pytest.mark.slow]

DDTRACE_RUN = (TRACERS / "bin/ddtrace-run", sys.executable)
OURS = "import ddprof_native; ours = ddprof_native.Profiler(); ours.start()\n"
THEIRS = "import ddtrace.profiling; theirs = ddtrace.profiling.Profiler(); theirs.start()\n"
INJECTED = {"DD_INJECTION_ENABLED": "tracer,profiler", "DD_PROFILING_ENABLED": "false"}

# Each way to start theirs: the launcher, the variables, the code, and what the remedy must name.
WAYS = {
    "variable": (DDTRACE_RUN, {"DD_PROFILING_ENABLED": "true"}, "", "DD_PROFILING_ENABLED=false"),
    "injection": (DDTRACE_RUN, INJECTED, "", "out of DD_INJECTION_ENABLED"),
    "auto": ((), {}, "import ddtrace.profiling.auto\n", "ddtrace.profiling"),
    "start": ((), {}, THEIRS, "ddtrace.profiling"),
}


@pytest.fixture
def beside(ddprof_agent):
    """Runs a program. Returns whether ddtrace uploaded a profile, and what we said about that."""

    def run(source, env=None, launcher=()):
        with DdtraceSink() as sink:
            env = (env or {}) | sink.env | {"PYTHONPATH": TRACERS}
            env["DDPROF_NATIVE_AGENT_URL"] = ddprof_agent.url
            env["DD_PROFILING_ENABLE_CODE_PROVENANCE"] = "false"  # it takes seconds
            result = run_python(*launcher, "-c", program(source + "\nburn()"), env=env)
        said = [line for line in messages(result.stderr) if "ddtrace's profiler" in line]
        return "/profiling/v1/input" in sink.paths, said

    return run


@pytest.mark.parametrize("first", ["ours", "theirs"])
@pytest.mark.parametrize("way", WAYS)
def test_two_profilers_give_one_message(beside, ddprof_agent, way, first):
    launcher, env, source, remedy = WAYS[way]
    if way == "injection" and any(TRACERS.glob("ddtrace-2.0.*")):
        pytest.skip("this ddtrace does not read DD_INJECTION_ENABLED")
    if first == "ours":
        env = env | {"DDPROF_NATIVE_ENABLED": "1"}
    else:
        source += OURS + "ours.stop(); ours.start()"

    have_they_uploaded, [message] = beside(source, env, launcher)

    assert have_they_uploaded
    assert ddprof_agent.wait()
    assert remedy in message


def test_nothing_is_said_if_theirs_is_off_or_has_stopped(beside, ddprof_agent):
    source = THEIRS + "theirs.stop()\n" + OURS + "ddtrace.profiling.Profiler()"

    assert beside(source, {"DD_PROFILING_ENABLED": "false"}, DDTRACE_RUN) == (True, [])
    assert ddprof_agent.wait()


def test_nothing_is_said_while_we_send_nothing_to_datadog(beside, tmp_path):
    source = f"""
import ddprof_native
with ddprof_native.record():
    with ddprof_native.Profiler():
        pass
    {THEIRS}
    with ddprof_native.Profiler(export="file", output_prefix={str(tmp_path / "ours")!r}):
        burn()
    """

    assert beside(source) == (True, [])
    assert list(tmp_path.glob("ours*"))
