"""Ctrl-C at any point of a start or a stop leaves no thread and no hook behind."""

import pytest
from support import run_code

# Python runs a signal's handler as a function starts, and as a call returns.
SWEEP = """
import dis, itertools, os, sys
from concurrent.futures import ThreadPoolExecutor
from ddprof_native import Profiler, record

MODULES = [
    "ddprof_native._runtime.recorders",
    "ddprof_native._runtime.lifecycle",
    "ddprof_native._runtime.listener",
    "ddprof_native._recording",
]
submit = ThreadPoolExecutor.submit
profiler = Profiler(output_prefix="out", rate=10)


def interrupt(action, point):
    points = itertools.count()

    def on_call(frame, event, argument):
        if frame.f_globals["__name__"] not in MODULES:
            return None
        frame.f_trace_opcodes, previous = True, "CALL"

        def on_step(frame, event, argument):
            nonlocal previous
            if event == "opcode":
                current = dis.opname[frame.f_code.co_code[frame.f_lasti]]
                if previous.startswith("CALL") and current != "RETURN_VALUE":
                    if next(points) == point:
                        raise KeyboardInterrupt
                previous = current
            return on_step

        frame.f_trace = on_step
        return on_step

    sys._getframe().f_trace_opcodes = True  # or 3.12 gives no such events
    sys.settrace(on_call)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def assert_nothing_is_left(point):
    deadline = time.monotonic() + 30
    while len(os.listdir("/proc/self/task")) > 1:  # a joined thread is listed a moment longer
        assert time.monotonic() < deadline, f"a thread is left after point {point}"
        time.sleep(0.001)
    assert ThreadPoolExecutor.submit is submit, f"a hook is left after point {point}"


def starting_a_profiler(point):
    return interrupt(profiler.start, point) or profiler.stop(False)


def stopping_a_profiler(point):
    profiler.start()
    was_interrupted = interrupt(lambda: profiler.stop(False), point)
    profiler.stop(False)
    return was_interrupted


def starting_a_recording(point):
    recording = record(rate=10)
    return interrupt(recording.__enter__, point) or recording.__exit__()


for point in itertools.count():
    was_interrupted = globals()[os.environ["SCENARIO"]](point)
    assert_nothing_is_left(point)
    if not was_interrupted:
        print(point)
        break
"""


@pytest.mark.parametrize(
    "scenario", ["starting_a_profiler", "stopping_a_profiler", "starting_a_recording"]
)
def test_nothing_is_left_behind(scenario, tmp_path):
    points = run_code(SWEEP, env={"SCENARIO": scenario}, cwd=tmp_path).stdout
    assert int(points) > 10


def test_tasks_are_seen_although_the_first_inspection_of_asyncio_was_interrupted():
    source = """
        import asyncio, contextlib
        from unittest import mock
        from ddprof_native import _native, record

        with mock.patch.object(_native, "learn_layout", side_effect=KeyboardInterrupt):
            with contextlib.suppress(KeyboardInterrupt), record():
                raise SystemExit("the start was not interrupted")

        async def main():
            with record() as recording:
                burn_until_sampled()
            print(any("task id" in sample.labels for sample in recording.profile.samples))

        asyncio.run(main())
    """
    assert run_code(source).stdout == "True\n"


def test_the_hooks_may_be_removed_again_at_any_line_of_their_removal():
    """As in the child of a signal handler that forks, which restarts and then returns there."""
    source = """
        import itertools, sys
        from ddprof_native._integrations import _patches

        for point in range(8):
            lines, undone = itertools.count(), []

            def on_line(frame, event, argument):
                if frame.f_code.co_name == "undo_all" and next(lines) == point:
                    _patches.undo_all()
                return on_line

            for n in range(2):
                _patches.on_removal(lambda n=n: undone.append(n))
            sys.settrace(on_line)
            _patches.undo_all()
            sys.settrace(None)
            assert sorted(undone) == [0, 1]
        print("done")
    """
    assert run_code(source).stdout == "done\n"
