"""Programs that do little but allocate, timed with and without a memory profiler."""

import asyncio
import json
import os
from collections.abc import Callable

import paired

import ddprof_native

_ORDERS = [
    {"id": n, "customer": f"customer {n}", "lines": [{"sku": f"sku-{k}", "n": k} for k in range(5)]}
    for n in range(40)
]
_DOCUMENT = json.dumps(_ORDERS)


class _Node:
    def __init__(self, depth: int) -> None:
        self.children = [_Node(depth - 1), _Node(depth - 1)] if depth else None


def _documents() -> None:
    orders = json.loads(_DOCUMENT)
    rows = [f"{o['customer']}: {line['sku']}".upper() for o in orders for line in o["lines"]]
    json.dumps([orders, sorted(rows)])


def _trees() -> None:
    _Node(8)


def _integers() -> None:
    sum(range(1000, 20_000))


async def _request(number: int) -> None:
    with ddprof_native.set_trace_context(number, number), ddprof_native.labels(endpoint="/orders"):
        await asyncio.sleep(0)
        _documents()


async def _requests() -> None:
    await asyncio.gather(*map(_request, range(1, 9)))


def _tasks(runner: asyncio.Runner = asyncio.Runner()) -> None:  # noqa: B008
    runner.run(_requests())


PROGRAMS: dict[str, Callable[[], None]] = {
    "JSON documents": _documents,
    "the same in tasks, with spans and labels": _tasks,
    "trees of objects": _trees,
    "nothing but integers": _integers,
}


def ours(name: str, seconds: float) -> paired.Comparison:
    """Its time under the whole profiler with `memory` on, over its time with no profiler."""
    return paired.off_and_on(lambda: paired.settled(PROGRAMS[name]), seconds, memory=True)


def ddtrace(name: str, seconds: float) -> paired.Comparison:
    """The same under ddtrace's memory collector at its defaults, without its other collectors."""
    os.environ["DD_PROFILING_OUTPUT_PPROF"] = "profile"
    from ddtrace.internal.datadog.profiling import ddup
    from ddtrace.profiling.collector.memalloc import MemoryCollector

    ddup.config(service="bench", output_filename="profile")
    ddup.start()

    def on() -> float:
        with MemoryCollector():
            return paired.settled(PROGRAMS[name])

    def off() -> float:
        with MemoryCollector():
            pass
        return paired.settled(PROGRAMS[name])

    return paired.compare(off, on, seconds)
