"""What every kind of burst shares: its settings, its clients' pace and its true latencies."""

import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal

CLIENTS = 40
QUERY_SECONDS = 0.02
_LONGEST_PAUSE = 0.05

# spawned: each request is a new task or greenlet.
# workers: long-lived ones, which until the burst look like the idle ones, call `query` themselves.
# late:    as `spawned`, but the idle ones are made under the profiler, just before the burst.
# anyone:  each request wakes one of the idle ones, at random, as a message wakes a websocket's.
Shape = Literal["spawned", "workers", "late", "anyone"]


@dataclass(frozen=True)
class Burst:
    """One run."""

    profiling: AbstractContextManager[object]
    idle: int
    seconds: float
    shape: Shape
    # Before the burst, a profiler settles on what is idle. After it, a stale stack would show.
    quiet: float
    latencies: list[float] = field(default_factory=list)

    def pauses(self) -> Iterator[float]:
        """For one client: how long to wait before each request, until the burst is over."""
        end = time.monotonic() + self.seconds
        while time.monotonic() < end:
            yield random.uniform(0, _LONGEST_PAUSE)
