"""We share sys.monitoring with other tools, and give back what we take."""

import json
import sys

import pytest
from raising import COLUMN, NEEDS_MONITORING, by_label, fail, profile_of
from support import TIMEOUT, WITH_HELPERS, messages, run_code, run_python

from ddprof_native import Profile, record

pytestmark = [pytest.mark.interpreter, pytest.mark.usefixtures("no_garbage")]
needs_monitoring = NEEDS_MONITORING[1]

RUN = ("-m", "ddprof_native", "run", "--exceptions")
PROGRAM = """\
def divide(by):
    try:
        return 1 / by
    except ZeroDivisionError:
        return None
    finally:
        if by is None:
            print("never")

for _ in range(1000):
    divide(0)
print("done")
"""
TWICE_WITH_NO_COLUMN = """
from raising import *
for _ in range(2):
    assert COLUMN not in profile_of(fail).samples[0].values
"""


def tools():
    return {n: name for n in range(6) if (name := sys.monitoring.get_tool(n))}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    return tmp_path


def divisions(folder, name="profile.pprof"):
    return by_label(Profile.load(folder / name))["ZeroDivisionError"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="has sys.monitoring")
def test_an_old_interpreter_gets_one_message_and_no_column(folder):
    for result in (
        run_code(TWICE_WITH_NO_COLUMN, env=WITH_HELPERS),
        run_python(*RUN, "app.py", cwd=folder),
    ):
        [message] = messages(result.stderr)
        assert "exceptions are not counted" in message and "3.12" in message


@needs_monitoring
@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ("for n in 3, 4: sys.monitoring.use_tool_id(n, 'other')", "3 and 4"),
        ("sys.addaudithook(lambda event, _: 'monitoring' in event and 1 / 0)", "refused"),
    ],
)
def test_without_a_hook_there_is_one_message_and_no_column(obstacle, cause):
    after = "assert 'ddprof-native' not in map(sys.monitoring.get_tool, range(6))"
    result = run_code(f"import sys\n{obstacle}{TWICE_WITH_NO_COLUMN}{after}", env=WITH_HELPERS)
    [message] = messages(result.stderr)
    assert "exceptions are not counted" in message and cause in message


@needs_monitoring
def test_the_id_is_held_from_the_first_start_to_the_last_stop():
    before = tools()
    with record():
        assert tools() == before
        with record(exceptions=True):
            with record(exceptions=True):
                pass
            assert tools() == before | {4: "ddprof-native"}
            assert sys.monitoring.get_events(4) == sys.monitoring.events.RAISE
        assert tools() == before
    assert sys.monitoring.get_events(4) == 0
    assert sys.monitoring.register_callback(4, sys.monitoring.events.RAISE, None) is None


@needs_monitoring
def test_another_tool_keeps_its_id_and_its_events():
    monitoring, seen = sys.monitoring, []

    def become_the_other_tool():
        monitoring.free_tool_id(4)
        monitoring.use_tool_id(4, "other")
        monitoring.register_callback(4, monitoring.events.RAISE, lambda *all: seen.append(all[2]))
        monitoring.set_events(4, monitoring.events.RAISE)

    try:
        profile_of(become_the_other_tool)  # it even takes ours
        assert by_label(profile_of(lambda: fail(5, EOFError))) == {"EOFError": 5}
        assert tools()[4] == "other" and 3 not in tools()
    finally:
        monitoring.set_events(4, 0)
        monitoring.register_callback(4, monitoring.events.RAISE, None)
        monitoring.free_tool_id(4)
    assert sum(isinstance(each, EOFError) for each in seen) == 5


@needs_monitoring
def test_no_instruction_is_instrumented():
    """That is why code that raises nothing is no slower."""
    source = """
        import dis, ddprof_native

        def instructions():
            exec("def work():\\n for n in range(5000): abs(n) + len('')", scope := {})
            for _ in range(20):
                scope["work"]()
            return [each.opname for each in dis.get_instructions(scope["work"], adaptive=True)]

        plain = instructions()
        with ddprof_native.record(exceptions=True):
            assert instructions() == plain
        assert "FOR_ITER_RANGE" in plain
    """
    run_code(source)


@needs_monitoring
def test_threads_start_and_stop_recordings_while_others_raise():
    source = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from raising import *

        def count(number):
            kind = type(f"E{number}", (Exception,), {"__module__": "app"})
            return by_label(profile_of(lambda: fail(2000, kind)))[f"app.E{number}"]

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(count, range(40))) == {2000}
        assert sys.monitoring.get_tool(4) is None
    """
    assert run_code(source, env=WITH_HELPERS).stderr == ""


@needs_monitoring
def test_a_forked_child_counts_its_own(tmp_path):
    source = f"""
        import os, sys, ddprof_native
        from raising import fail

        with ddprof_native.Profiler(exceptions=True, output_prefix="{tmp_path}/p"):
            fail(10_000, EOFError)
            child = os.fork()
            fail(1 if child else 5000, EOFError)
        assert sys.monitoring.get_tool(4) is None
        if child:
            assert os.waitpid(child, 0)[1] == 0
            print(os.getpid(), child)
    """
    pids = run_code(source, env=WITH_HELPERS).stdout.split()
    profiles = [Profile.load(*tmp_path.glob(f"p.{pid}.*.pprof")) for pid in pids]
    assert [by_label(profile)["EOFError"] for profile in profiles] == [10_001, 5000]


@needs_monitoring
def test_a_child_that_no_recorder_follows_gives_the_id_back():
    source = """
        import os, sys, ddprof_native
        from raising import fail

        with ddprof_native.record(exceptions=True):
            if os.fork() == 0:
                fail(1000)
                os._exit(sys.monitoring.get_tool(4) is not None)
            assert os.wait()[1] == 0
    """
    run_code(source, env=WITH_HELPERS)


@needs_monitoring
def test_forks_and_the_exit_come_while_other_threads_raise(tmp_path):
    """The variables turn it on, and the daemon threads outlast the interpreter."""
    source = """
        import os, threading, warnings
        from raising import fail

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
        for _ in range(3):
            threading.Thread(target=fail, args=(10**12,), daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                fail(700, EOFError)
                raise SystemExit
            assert os.waitpid(child, 0)[1] == 0
            print(child)
    """
    env = {"DDPROF_NATIVE_ENABLED": 1, "DDPROF_NATIVE_OUTPUT_PREFIX": tmp_path / "p"}
    env |= {"DD_PROFILING_EXCEPTION_ENABLED": "true", "DDPROF_NATIVE_UPLOAD_TIMEOUT": TIMEOUT}
    result = run_code(source, env=WITH_HELPERS | env)
    assert result.stderr == ""
    for pid in result.stdout.split():
        child = Profile.load(*tmp_path.glob(f"p.{pid}.*.pprof")).filter(function="fail")
        assert by_label(child) == {"EOFError": 700}
    assert by_label(Profile.load(tmp_path).filter(function="fail"))["KeyError"] > 0


@needs_monitoring
def test_a_killed_run_leaves_its_whole_count(folder):
    """A checkpoint has also what no capture has carried yet."""
    source = """if True:
        import os, time
        from ddprof_native import Profile
        from raising import *
        fail(100_000, EOFError)
        while not os.path.exists("profile.pprof") or COLUMN not in (
            saved := Profile.load("profile.pprof")
        ).samples[0].values or by_label(saved)["EOFError"] < 100_000:
            time.sleep(0.02)
        os.kill(os.getpid(), 9)
    """
    run_python(*RUN, "-c", source, cwd=folder, env=WITH_HELPERS, status=-9)
    assert by_label(Profile.load(folder / "profile.pprof"))["EOFError"] == 100_000


@needs_monitoring
@pytest.mark.parametrize("core", ["ctrace", "sysmon"])
def test_coverage_measures_the_same_lines(core, folder):
    pytest.importorskip("coverage")
    env = {"COVERAGE_CORE": core, "COVERAGE_DEBUG": "sys", "COVERAGE_DEBUG_FILE": "debug.txt"}
    run_python(*RUN, "-m", "coverage", "run", "app.py", cwd=folder, env=env)
    assert (
        f"core: {'CTracer' if core == 'ctrace' else 'SysMonitor'}"
        in (folder / "debug.txt").read_text()
    )
    report = json.loads(run_python("-m", "coverage", "json", "-o", "-", cwd=folder).stdout)
    lines = report["files"]["app.py"]
    assert (lines["executed_lines"], lines["missing_lines"]) == (
        [1, 2, 3, 4, 5, 7, 10, 11, 12],
        [8],
    )
    assert divisions(folder) == 1000


@needs_monitoring
def test_pdb_stops_steps_and_shows_the_exception(folder):
    commands = "tbreak 3\ncontinue\nnext\np by + 42\ncontinue\nquit\ny\n"
    out = run_python(*RUN, "-m", "pdb", "app.py", cwd=folder, input=commands).stdout
    assert "ZeroDivisionError: division by zero" in out and "42\n" in out and "done\n" in out
    assert divisions(folder) == 1000


@needs_monitoring
def test_cprofile_counts_the_same_calls(folder):
    out = run_python(*RUN, "-m", "cProfile", "app.py", cwd=folder).stdout
    [row] = [line for line in out.splitlines() if "(divide)" in line]
    assert row.split()[0] == "1000"
    assert divisions(folder) == 1000


@needs_monitoring
def test_a_trace_function_gets_the_same_events():
    def traced():
        events.append(seen := [])

        def trace(frame, event, argument):
            seen.append((event, frame.f_lineno))
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        fail(3, EOFError)
        sys.settrace(before)

    events = []
    traced()
    assert profile_of(traced).total(COLUMN) == 3
    assert events[0] == events[1] and "exception" in dict(events[0])
