"""Finds out what works here, by profiling a small program whose profile is known."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable

from ..._config.settings import RECORDING_DEFAULTS, SAMPLING, Settings
from ..._data import keys
from ..._data.model import Sample
from ..._data.profile import from_bytes
from ..._native import Recorder, labels, set_trace_context
from ..._runtime import listener, recorders
from .. import CommandError
from ..live import connection

_NAME = "ddprof-trial"
_ATTEMPTS = 5
_TICKS = 10
_TIMEOUT = 1.0

# Profiles leave out this package's frames, so the function to look for is compiled from a string.
_FUNCTION = "def trial(work): work()"

_FEATURE_CHECKS: dict[str, Callable[[Sample], object]] = {
    "stacks and lines": lambda s: ("trial", 1) in [(f.name, f.line) for f in s.frames],
    "CPU time": lambda s: s.values[keys.CPU_TIME] and s.values[keys.CPU_SAMPLES],
    "thread names": lambda s: s.labels.get(keys.THREAD_NAME) == _NAME,
    "waits for the GIL": lambda s: s.labels.get(keys.THREAD_STATE) == keys.GIL_WAIT,
    "asyncio tasks": lambda s: {_NAME, keys.AWAITING} <= set(s.labels.values()),
    "pool jobs, by origin task": lambda s: s.labels.get(keys.ORIGIN_TASK_NAME) == _NAME,
    "loop stalls": lambda s: keys.LOOP_STALL in s.labels,
    "labels and spans": lambda s: s.labels.get(keys.SPAN_ID) == 2 and "trial" in s.labels,
    "allocations": lambda s: s.values.get(keys.ALLOC_SPACE),
}


def try_features() -> dict[str, bool]:
    """Whether each feature showed up in a profile. Raises ProfilerError if none can be recorded."""
    works = dict.fromkeys(_FEATURE_CHECKS, False)
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        del works["waits for the GIL"]
    for _ in range(_ATTEMPTS):  # on a busy machine, one attempt may miss a feature
        samples = _record_trial()
        works = {what: ok or any(map(_FEATURE_CHECKS[what], samples)) for what, ok in works.items()}
        if all(works.values()):
            break
    return works


def try_control_socket(settings: Settings) -> str:
    """Why no socket can reach this process, or nothing. Call try_features() first."""
    user = object()
    try:
        if problem := listener.add(user, settings.sampling(), True):
            return problem
        answers = connection.answers(os.getpid(), _TIMEOUT)
        return "" if answers else "the kernel or a sandbox refuses a Unix socket"
    except (CommandError, OSError) as error:
        return str(error)
    finally:
        listener.remove(user)


def run_for_ticks(recorder: Recorder) -> None:
    """Computes and allocates, in a function called `trial`, until that has been sampled."""

    def work() -> None:
        goal, deadline = recorder.stats()["ticks"] + _TICKS, time.monotonic() + _TIMEOUT
        while recorder.stats()["ticks"] < goal and time.monotonic() < deadline:
            sum(list(range(100_000)))

    namespace = {"__name__": "check"}
    exec(compile(_FUNCTION, "<ddprof-native check>", "exec"), namespace)
    namespace["trial"](work)  # type: ignore[operator]


def _record_trial() -> list[Sample]:
    keywords = {"memory": True, "stall_threshold": 0.001, "cpu_timers": False}
    settings = Settings(keywords, {}, rows=SAMPLING, defaults=RECORDING_DEFAULTS)
    recorder = recorders.start(**settings.sampling())

    # Without these, a new thread could finish its ticks before its starter runs again.
    task_awaits, thread_may_start = threading.Event(), threading.Event()

    def run_after(event: threading.Event) -> None:
        event.wait(_TIMEOUT)
        run_for_ticks(recorder)

    async def task() -> None:
        with labels(trial="yes"), set_trace_context(1, 2):
            asyncio.get_running_loop().call_soon(task_awaits.set)
            await asyncio.to_thread(run_after, task_awaits)
            thread = threading.Thread(target=run_after, args=[thread_may_start], name=_NAME)
            thread.start()
            thread_may_start.set()
            run_for_ticks(recorder)
            thread.join()

    async def main() -> None:
        await asyncio.create_task(task(), name=_NAME)

    try:
        asyncio.run(main())
    finally:
        data = recorders.stop(recorder, True)
    return from_bytes(data).samples if data else []
