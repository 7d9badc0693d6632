"""Processes that may not make the calls by which we read their memory."""

from pathlib import Path

import pytest
import seccomp
from processes import jobs_by_process, switched_on, with_jobs
from support import ROOT, WITH_HELPERS, messages, run_python

pytestmark = pytest.mark.skipif(not seccomp.NUMBERS, reason="no call numbers for this machine")

OPENING = """
from seccomp import refuse
from ddprof_native import Profiler, ProfilerError
from support import wait_until
profiler = Profiler()
"""
FORK = "os.wait() if os.fork() else sys.exit(in_child())"
UNDER_A_FILTER = (
    "import os, sys, seccomp; seccomp.refuse({}); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


@pytest.fixture
def run(ddprof_agent):
    def run(*lines, **settings):
        env = switched_on(ddprof_agent.url, **settings) | {"DDPROF_NATIVE_ENABLED": ""}
        return run_python("-c", with_jobs(OPENING + "\n".join(lines)), env=env)

    return run


@pytest.mark.parametrize("action", seccomp.ACTIONS)
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param("refuse(action); profiler.start()", id="before"),
        pytest.param("refuse(action, ['process_vm_writev']); profiler.start()", id="only writev"),
        pytest.param(
            "refuse(action, ['sched_setattr', 'close_range']); profiler.start()", id="extras"
        ),
        pytest.param("profiler.start(); refuse(action)", id="after"),
        pytest.param(
            "refuse(action, []); profiler.start(); refuse(action)", id="on top of another"
        ),
    ],
)
def test_under_a_filter_parent_and_child_are_sampled(steps, action, run, ddprof_agent):
    """A filter that came after the start reaches our threads when a fork restarts them."""
    assert run(f"action = {action!r}", steps, "before()", FORK, "after()").stderr == ""
    assert list(jobs_by_process(ddprof_agent).values()) == [{"in_child"}, {"before", "after"}]


@pytest.mark.parametrize("action", seccomp.ACTIONS)
def test_a_filter_that_is_forced_on_our_running_thread(action, run, ddprof_agent):
    if action == "kill" and "Seccomp:\t0" not in Path("/proc/self/status").read_text():
        pytest.skip("a running thread cannot notice a second filter")
    result = run(
        "profiler.start()",
        "profiler.flush()",  # the sampler is now between two ticks, where it can notice
        f"refuse({action!r}, every_thread=True)",
        "def after(): profiler.flush()",
        "after()",
        rate=1,
    )
    assert result.stderr == ""
    assert list(jobs_by_process(ddprof_agent).values()) == [{"after"}]


@pytest.mark.parametrize("action", seccomp.ACTIONS)
def test_with_both_ways_refused_start_names_the_cause(action, run):
    result = run(
        f"refuse({action!r}, proc_mem=True)",
        "try: profiler.start()",
        "except ProfilerError as error: print(error, len(os.listdir('/proc/self/task')))",
    )
    assert "process_vm_readv is refused" in result.stdout
    assert result.stdout.endswith("/proc/self/mem (Operation not permitted) 1\n")


def test_with_both_ways_refused_the_switch_warns_once_and_the_application_runs(ddprof_agent):
    launcher = UNDER_A_FILTER.format("'kill', proc_mem=True")
    launcher = f"import os; os.environ['DDPROF_NATIVE_ENABLED'] = '1'; {launcher}"
    env = switched_on(ddprof_agent.url) | {"DDPROF_NATIVE_ENABLED": ""}
    source = with_jobs(f"import ddprof_native.auto\n{FORK}\nprint('ran')")
    result = run_python("-c", launcher, "-c", source, env=env)
    [message] = messages(result.stderr)
    assert "process_vm_readv" in message
    assert (result.stdout, ddprof_agent.uploads) == ("ran\n", [])


def test_losing_both_ways_later_ends_sampling_with_one_message(run):
    result = run(
        "profiler.start()",
        "wait_until(lambda: profiler.stats()['rate'])",
        "refuse('EPERM', proc_mem=True, every_thread=True)",
        "wait_until(lambda: not profiler.stats()['rate'])",
    )
    [message] = messages(result.stderr)
    assert "sampling has ended" in message


def test_the_sandbox_is_probed_once_and_unseen(run):
    run(
        "import resource, signal",
        "signal.signal(signal.SIGCHLD, lambda *_: os._exit(1))",
        "def childrens_faults(): return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt",
        "refuse('kill')",
        "profiler.start()",
        "faults = childrens_faults()",
        "profiler.stop(); profiler.start()",
        "assert childrens_faults() == faults > 0",
    )


@pytest.mark.slow
def test_the_fallback_reader_passes_the_samplers_tests():
    """In a process of their own, as neither a filter nor the change of reader can be undone."""
    files = [ROOT / "tests/sampling/test_locations.py", ROOT / "tests/tasks/test_task_graph.py"]
    options = ["-q", "-k", "not standard_library and not every_way", "--noconftest"]
    options += ["--disable-plugin-autoload", "-pddprof_native", "-pno:cacheprovider"]
    launcher = UNDER_A_FILTER.format("'kill'")
    run_python("-c", launcher, "-m", "pytest", *options, *files, env=WITH_HELPERS)
