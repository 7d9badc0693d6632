"""Times the calls that the profiler adds to, in this process."""

import asyncio
import contextvars
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import ddprof_native
from benchmarks.harness import paired

_CALLS = 2000
_NAMES = {
    "ddprof_native": ddprof_native,
    "variable": contextvars.ContextVar[str]("variable"),
    "TRACE": 0x0AF7651916CD43DD8448EB211C80319C,
    "SPAN": 0xB7AD6B7169203331,
}


def round_trip(seconds: float) -> paired.Comparison:
    """An empty job, from a task to a pool and back."""
    pool = ThreadPoolExecutor(max_workers=1)

    async def timed(duration: float) -> float:
        loop = asyncio.get_running_loop()
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration or not count:
            await loop.run_in_executor(pool, int)
            count += 1
        return elapsed / count

    async def warmed_up() -> float:
        await timed(paired.WARM_UP)
        return await timed(paired.SLICE)

    with pool, asyncio.Runner() as runner:
        return paired.off_and_on(lambda: runner.run(warmed_up()), seconds)


def statements(plain: str, ours: str, seconds: float) -> paired.Comparison:
    """Two statements, with a profiler running. Each slice has a new, empty context."""

    def slice_of(statement: str) -> paired.Slice:
        # Both sides call through a name that is already bound, as `from ... import` gives.
        setup = (
            "labels = ddprof_native.labels; set_trace_context = ddprof_native.set_trace_context;"
            "var = variable; trace_id = TRACE; span_id = SPAN"
        )
        timer = timeit.Timer(statement, setup, globals=dict(_NAMES))
        return lambda: contextvars.Context().run(timer.timeit, _CALLS) / _CALLS

    with paired.profiled():
        return paired.compare(slice_of(plain), slice_of(ours), seconds)
