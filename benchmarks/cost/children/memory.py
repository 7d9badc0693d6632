"""Programs that do little but allocate, timed with and without a memory profiler."""

import asyncio
import ctypes
import json
import os
from collections.abc import Callable

import ddprof_native
from benchmarks.harness import paired
from benchmarks.harness.subprocesses import ROOT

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
    return paired.off_and_on(lambda: paired.warmed_up(PROGRAMS[name]), seconds, memory=True)


def floor(name: str, seconds: float) -> paired.Comparison:
    """The same with no profiler, under a hook that only passes each small malloc() on."""
    library = ctypes.PyDLL(str(ROOT / "build" / "floor.so"))
    allocator = ctypes.c_void_p * 5  # PyMemAllocatorEx: a context, then malloc() and three more
    domains = (1, 2)  # PYMEM_DOMAIN_MEM and _OBJ, which share their functions
    plain = allocator()
    ctypes.pythonapi.PyMem_GetAllocator(domains[0], plain)
    ctypes.c_void_p.in_dll(library, "floor_wrapped_malloc").value = plain[1]
    hooked = allocator(*plain)
    hooked[1] = ctypes.cast(library.floor_malloc, ctypes.c_void_p).value

    def under(chosen: ctypes.Array[ctypes.c_void_p]) -> float:
        for domain in domains:
            ctypes.pythonapi.PyMem_SetAllocator(domain, chosen)
        return paired.warmed_up(PROGRAMS[name])

    return paired.compare(lambda: under(plain), lambda: under(hooked), seconds)


def ddtrace(name: str, seconds: float) -> paired.Comparison:
    """The same under ddtrace's memory collector at its defaults, without its other collectors."""
    os.environ["DD_PROFILING_OUTPUT_PPROF"] = "profile"
    from ddtrace.internal.datadog.profiling import ddup
    from ddtrace.profiling.collector.memalloc import MemoryCollector

    ddup.config(service="bench", output_filename="profile")
    ddup.start()

    def on() -> float:
        with MemoryCollector():
            return paired.warmed_up(PROGRAMS[name])

    def off() -> float:
        with MemoryCollector():
            pass
        return paired.warmed_up(PROGRAMS[name])

    return paired.compare(off, on, seconds)
