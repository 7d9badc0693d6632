"""A burst of short requests, beside many idle tasks, greenlets or threads.

Forty clients each make a request, pause, and make the next. A request waits 20 ms in a function
named `query`, which times itself, so the wall time that a profile should have under it is known.
"""

import importlib
from contextlib import AbstractContextManager

from testbed.bursts.burst import Burst
from testbed.bursts.burst import Shape as Shape

# Each kind is a module of this package, imported on use so that it loads no other's library.
KINDS: dict[str, tuple[Shape, ...]] = {
    "asyncio_tasks": ("spawned", "workers", "late", "anyone"),
    "greenlets": ("spawned", "workers", "late", "anyone"),
    "threads": ("workers",),
    "trio_tasks": ("spawned",),
}


def run(
    kind: str,
    profiling: AbstractContextManager[object],
    *,
    idle: int,
    seconds: float,
    shape: Shape,
    quiet: float = 1,
) -> float:
    """Returns the seconds that all calls of `query` took, once all that it started has ended.

    `profiling`, such as a Profiler or record(), is entered `quiet` seconds before the burst and
    left as long after it.
    """
    if shape not in KINDS[kind]:
        raise ValueError(f"{kind} has no shape {shape!r}")
    burst = Burst(profiling, idle, seconds, shape, quiet)
    importlib.import_module(f"{__name__}.{kind}").run(burst)
    return sum(burst.latencies)
