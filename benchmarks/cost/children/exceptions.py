"""Programs that raise nothing, or do little else, timed with and without `exceptions`."""

import asyncio
import sys
from collections.abc import Callable

from benchmarks.harness import paired

_STEPS = 1000


def _descend(depth: int, key: int) -> int:
    return _descend(depth - 1, key) if depth else {0: 0}[key]


def _look_up(depth: int, key: int) -> Callable[[], None]:
    def program() -> None:
        for _ in range(_STEPS):
            try:
                _descend(depth, key)
            except KeyError:
                pass

    return program


async def _await_futures() -> None:
    loop = asyncio.get_running_loop()
    for _ in range(_STEPS):
        future = loop.create_future()
        loop.call_soon(future.set_result, None)
        await future


def _futures(runner: asyncio.Runner = asyncio.Runner()) -> None:  # noqa: B008
    runner.run(_await_futures())


QUIET = {"calls that raise nothing": _look_up(9, 0), "awaits that raise nothing": _futures}
RAISING = {"caught by its caller": _look_up(0, 1), "raised through ten frames": _look_up(9, 1)}


def ours(name: str, seconds: float) -> paired.Comparison | None:
    """A step's time with `exceptions` over its time without, both under the profiler."""
    if sys.version_info < (3, 12):
        return None

    def under(*, exceptions: bool) -> paired.Slice:
        def one_slice() -> float:
            # Both kinds of slice follow a change of events, after which code is checked anew.
            with paired.profiled(exceptions=not exceptions):
                pass
            with paired.profiled(exceptions=exceptions):
                return paired.warmed_up((QUIET | RAISING)[name]) / _STEPS

        return one_slice

    return paired.compare(under(exceptions=False), under(exceptions=True), seconds)
