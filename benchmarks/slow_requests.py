"""Compares the breakdown of slow requests with their own clocks, at the default settings.

Each 400 ms request computes, waits in two ways, runs a pool job and gathers three children. It runs
beside 5,000 idle tasks, or beside 300 clients that keep making short requests.
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

import uvloop

from ddprof_native import Profile, Profiler, _native
from ddprof_native.reports._latency import CPU, LOOP, WAIT, Latency

from .harness.tables import machine, show

IDLE_TASKS = 5_000
CLIENTS = 300
QUICK_PEERS = 30  # of the same endpoint, before each slow request

Clocks = Counter[str]  # nanoseconds, by the function that waits; and under CPU and LOOP


@contextlib.contextmanager
def _request(endpoint: str) -> Iterator[int]:
    current = _native.Request()
    current.name(endpoint)
    token = _native.REQUEST.set(current)
    yield current.id
    current.end()
    _native.REQUEST.reset(token)


def _compute(seconds: float) -> int:
    start = time.monotonic_ns()
    while (elapsed := time.monotonic_ns() - start) < seconds * 1e9:
        pass
    return elapsed


def _note_wait(clocks: Clocks, name: str, start: int, ready_at: int) -> None:
    now = time.monotonic_ns()
    clocks[name] += min(ready_at, now) - start
    clocks[LOOP] += max(now - ready_at, 0)


async def first_wait(clocks: Clocks) -> None:
    """Waits for a timer."""
    start = time.monotonic_ns()
    await asyncio.sleep(0.08)
    _note_wait(clocks, "first_wait", start, start + 80_000_000)


async def second_wait(clocks: Clocks) -> None:
    """Waits for a future."""
    loop, start = asyncio.get_running_loop(), time.monotonic_ns()
    future: asyncio.Future[int] = loop.create_future()
    loop.call_later(0.08, lambda: future.set_result(time.monotonic_ns()))
    _note_wait(clocks, "second_wait", start, await future)


def job() -> int:
    """Returns when it ended."""
    time.sleep(0.08)
    return time.monotonic_ns()


async def child(seconds: float) -> tuple[int, int]:
    """Returns when it began, and when it was due."""
    start = time.monotonic_ns()
    await asyncio.sleep(seconds)
    return start, start + int(seconds * 1e9)


async def _slow(clocks: Clocks) -> None:
    await first_wait(clocks)
    clocks[CPU] += _compute(0.08)
    await second_wait(clocks)
    start = time.monotonic_ns()
    _note_wait(clocks, "job", start, await asyncio.to_thread(job))
    start = time.monotonic_ns()
    spans = await asyncio.gather(child(0.04), child(0.06), child(0.08))
    clocks[LOOP] += spans[-1][0] - start
    _note_wait(clocks, "child", *spans[-1])


async def short(seconds: float, clocks: Clocks) -> None:
    """One of the crowd's requests."""
    with _request("GET /short"):
        start = time.monotonic_ns()
        await asyncio.sleep(seconds)
        _note_wait(clocks, "short", start, start + int(seconds * 1e9))
        _compute(0.00003)


async def _client(number: int, clocks: Clocks, stop: asyncio.Event) -> None:
    lengths = random.Random(number)
    while not stop.is_set():
        await asyncio.create_task(short(0.005 + lengths.expovariate(1 / 0.05), clocks))


async def _serve(crowd: str, count: int, profiler: Profiler) -> tuple[dict[int, Clocks], Clocks]:
    stop, of_crowd, of_slow = asyncio.Event(), Clocks(), dict[int, Clocks]()

    async def report(is_slow: bool) -> None:
        with _request("GET /report") as number:
            await (_slow(of_slow.setdefault(number, Clocks())) if is_slow else asyncio.sleep(0.005))

    with profiler:
        others = [
            asyncio.create_task(stop.wait() if crowd == "idle" else _client(i, of_crowd, stop))
            for i in range(IDLE_TASKS if crowd == "idle" else CLIENTS)
        ]
        for _ in range(count):
            await asyncio.gather(*(report(False) for _ in range(QUICK_PEERS)))
            await asyncio.create_task(report(True))
        stop.set()
        await asyncio.gather(*others)
    return of_slow, of_crowd


def _breakdowns(profile: Profile) -> dict[int, Clocks]:
    latency, found = Latency(profile._table()), dict[int, Clocks]()
    for each in profile.endpoints()["GET /report"].slowest:
        parts = found[each.id] = Clocks()
        for part in latency.of_request(each):
            parts[part.line.name if part.kind == WAIT and part.line else part.kind] += part.ns
    return found


def misplaced(found: Clocks, truth: Clocks) -> float:
    """The share of the latency that is in the wrong part, or in none."""
    return (truth - found).total() / truth.total()


def _error(found: float, truth: float) -> str:
    return f"{found / truth - 1:+.1%}" if truth else ""


def _measure(crowd: str, loop: str, count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        profiler = Profiler(output_prefix=f"{folder}/profile")
        run = uvloop.run if loop == "uvloop" else asyncio.run
        of_slow, of_crowd = run(_serve(crowd, count, profiler))
        profile = Profile.load(folder)
    found = _breakdowns(profile)
    errors = [misplaced(found[number], truth) for number, truth in of_slow.items()]
    all_found = sum((found[number] for number in of_slow), Clocks())
    all_truth = sum(of_slow.values(), Clocks())
    worst = max(all_truth.keys() - {LOOP}, key=lambda k: abs(all_found[k] / all_truth[k] - 1))
    waits = profile.filter(labels={"trace endpoint": "GET /short"}, awaiting=True)
    stats = profiler.stats()
    return [
        crowd,
        loop,
        f"{statistics.mean(errors):.1%}",
        f"{max(errors):.1%}",
        f"{worst} {_error(all_found[worst], all_truth[worst])}",
        _error(waits.total("wall-time"), of_crowd.total()),
        _error(waits.filter(labels={"loop wait": "true"}).total("wall-time"), of_crowd[LOOP]),
        f"{stats['ticks'] * 1e9 / profile._table().header.duration_ns:.0f} Hz",
        f"{stats['sampler_cpu_ns'] / stats['ticks'] / 1000:.0f} µs",
    ]


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowds", nargs="+", choices=["idle", "busy"], default=["idle", "busy"])
    parser.add_argument(
        "--loops", nargs="+", choices=["asyncio", "uvloop"], default=["asyncio", "uvloop"]
    )
    options = parser.parse_args()
    heads = [
        "Crowd",
        "Loop",
        "Misplaced",
        "At worst",
        "Worst part",
        "Crowd's waits",
        "Their loop waits",
        "Rate",
        "A tick",
    ]
    # A window lists at least ten of an endpoint's slowest requests.
    rows = [_measure(crowd, loop, 10) for crowd in options.crowds for loop in options.loops]
    show("Slow requests", heads, rows, machine())


if __name__ == "__main__":
    main()
