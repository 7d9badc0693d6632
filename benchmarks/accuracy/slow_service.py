"""A Starlette service whose rare slow request times each of its parts. It is called with no socket.

That request takes 400 ms: it waits for a timer, computes, waits for a future, runs a pool job and
gathers three children, for 80 ms each.
"""

import asyncio
import random
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from ddprof_native import Profile, Profiler
from ddprof_native.reports._latency import CPU, LOOP, WAIT, Latency

_PART_S, _PART_NS = 0.08, 80_000_000
_SLOW_REQUESTS = 10  # a window lists at least so many of an endpoint's slowest
_QUICK_PEERS = 30  # of the same endpoint, before each slow request

Clocks = Counter[str]  # nanoseconds, by the function that waits; and under CPU and LOOP


def _compute(seconds: float) -> int:
    start = time.monotonic_ns()
    while (elapsed := time.monotonic_ns() - start) < seconds * 1e9:
        pass
    return elapsed


def _note_wait(clocks: Clocks, name: str, start: int, ready_at: int) -> None:
    now = time.monotonic_ns()
    clocks[name] += min(ready_at, now) - start
    clocks[LOOP] += max(now - ready_at, 0)


async def _timer(clocks: Clocks) -> None:
    start = time.monotonic_ns()
    await asyncio.sleep(_PART_S)
    _note_wait(clocks, "_timer", start, start + _PART_NS)


async def _future(clocks: Clocks) -> None:
    loop, start = asyncio.get_running_loop(), time.monotonic_ns()
    future: asyncio.Future[int] = loop.create_future()
    loop.call_later(_PART_S, lambda: future.set_result(time.monotonic_ns()))
    _note_wait(clocks, "_future", start, await future)


def _job() -> int:
    time.sleep(_PART_S)
    return time.monotonic_ns()


async def _child(seconds: float) -> tuple[int, int]:
    """Returns when it began, and when it was due."""
    start = time.monotonic_ns()
    await asyncio.sleep(seconds)
    return start, start + int(seconds * 1e9)


async def _slow(clocks: Clocks) -> None:
    await _timer(clocks)
    clocks[CPU] += _compute(_PART_S)
    await _future(clocks)
    start = time.monotonic_ns()
    _note_wait(clocks, "_job", start, await asyncio.to_thread(_job))
    start = time.monotonic_ns()
    *_, last = await asyncio.gather(*(_child(_PART_S * share) for share in (0.5, 0.75, 1)))
    clocks[LOOP] += last[0] - start
    _note_wait(clocks, "_child", *last)


async def _short(seconds: float) -> None:
    await asyncio.sleep(seconds)
    _compute(0.00003)


async def _view(request: Any) -> Response:
    await request.scope["work"]()
    return Response()


_APP = Starlette(routes=[Route("/report", _view), Route("/short", _view)])


async def _get(path: str, work: Callable[[], Awaitable[object]]) -> None:
    async def ignore(*message: object) -> Any:
        pass

    async def serve() -> None:
        scope = {"type": "http", "method": "GET", "path": path, "headers": [], "work": work}
        await _APP(scope, ignore, ignore)

    await asyncio.create_task(serve())


async def _client(number: int, stop: asyncio.Event) -> None:
    lengths = random.Random(number)
    while not stop.is_set():
        await _get("/short", lambda: _short(0.005 + lengths.expovariate(1 / 0.05)))


async def _serve(idle: int, clients: int, profiler: Profiler) -> list[Clocks]:
    stop, truths = asyncio.Event(), list[Clocks]()
    with profiler:
        others: list[Awaitable[object]] = [asyncio.create_task(stop.wait()) for _ in range(idle)]
        others += (asyncio.create_task(_client(number, stop)) for number in range(clients))
        for _ in range(_SLOW_REQUESTS):
            quick = (_get("/report", lambda: asyncio.sleep(0.005)) for _ in range(_QUICK_PEERS))
            await asyncio.gather(*quick)
            truths.append(Clocks())
            await _get("/report", lambda: _slow(truths[-1]))
        stop.set()
        await asyncio.gather(*others)
    return truths


def _breakdowns(profile: Profile) -> list[Clocks]:
    latency, found = Latency(profile._table()), list[Clocks]()
    slowest = profile.endpoints()["GET /report"].slowest[:_SLOW_REQUESTS]
    for request in sorted(slowest, key=lambda each: each.start):
        found.append(parts := Clocks())
        for part in latency.of_request(request):
            parts[part.line.name if part.kind == WAIT and part.line else part.kind] += part.ns
    return found


def measure(loop: str, idle: int, clients: int) -> list[tuple[Clocks, Clocks]]:
    """Each slow request's breakdown at the default settings, and its own clocks."""
    with tempfile.TemporaryDirectory() as folder:
        run = uvloop.run if loop == "uvloop" else asyncio.run
        truths = run(_serve(idle, clients, Profiler(output_prefix=f"{folder}/profile")))
        return list(zip(_breakdowns(Profile.load(folder)), truths, strict=True))
