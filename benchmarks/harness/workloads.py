"""The workloads of the sampler's cost: one busy stack, beside idle threads, tasks or greenlets.

A workload computes for a millisecond at each step of a plan. The plan is a generator, which
measures between the steps, so that measuring needs no thread of its own.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

BUSY_DEPTH = 30
TASK_DEPTH = 5

Plan = Iterator[None]


@dataclass(frozen=True)
class Workload:
    """What stands idle beside the busy stack."""

    title: str
    threads: int = 0
    tasks: int = 0
    greenlets: int = 0
    busy_loop: bool = False  # the busy stack is on the same loop or hub as the sleeping ones
    tenfold_of: str | None = None
    mirror_of: str | None = None  # the workload that has tasks in place of these greenlets

    @property
    def is_for_peers(self) -> bool:
        """The rest are only compared with our own cost on another workload."""
        return not self.tenfold_of and not self.mirror_of


WORKLOADS = {
    "busy": Workload("one busy thread"),
    "threads": Workload("200 blocked threads", threads=200),
    "tasks": Workload("10,000 tasks, idle loop", tasks=10_000),
    "loop": Workload("10,000 tasks, busy loop", tasks=10_000, busy_loop=True),
    "threads10": Workload("2,000 blocked threads", threads=2000, tenfold_of="threads"),
    "tasks10": Workload("100,000 tasks, idle loop", tasks=100_000, tenfold_of="tasks"),
    "loop10": Workload(
        "100,000 tasks, busy loop", tasks=100_000, busy_loop=True, tenfold_of="loop"
    ),
    "greenlets": Workload("10,000 greenlets, idle hub", greenlets=10_000, mirror_of="tasks"),
    "hub": Workload(
        "10,000 greenlets, busy hub", greenlets=10_000, busy_loop=True, mirror_of="loop"
    ),
}

native_ids = {threading.get_native_id()}  # every other thread of the process is a profiler's


def lasting(seconds: float) -> Plan:
    """A plan that only lets time pass."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


def busy(depth: int = BUSY_DEPTH) -> None:
    """Computes for a millisecond, `depth` frames down."""
    if depth > 1:
        busy(depth - 1)
        return
    end = time.perf_counter() + 0.001
    total = 0
    while time.perf_counter() < end:
        for i in range(100):
            total += i * i


def blocked(arrived: threading.Semaphore) -> None:
    """Waits for ever."""
    native_ids.add(threading.get_native_id())
    arrived.release()
    threading.Event().wait()


async def asleep(depth: int = TASK_DEPTH) -> None:
    """Sleeps `depth` coroutines down, counting asyncio's own."""
    await (asleep(depth - 1) if depth > 2 else asyncio.sleep(3600))


async def _put_to_sleep(count: int) -> list["asyncio.Task[None]"]:
    tasks = [asyncio.create_task(asleep()) for _ in range(count)]
    await asyncio.sleep(0)
    return tasks


async def _idle_loop(count: int, arrived: threading.Semaphore) -> None:
    native_ids.add(threading.get_native_id())
    _tasks = await _put_to_sleep(count)
    arrived.release()
    await asyncio.Event().wait()


async def _busy_loop(count: int, plan: Plan) -> None:
    _tasks = await _put_to_sleep(count)
    for _ in plan:
        busy()
        await asyncio.sleep(0)


def greenlet_asleep(sleep: Callable[[float], object], depth: int = TASK_DEPTH) -> None:
    """Sleeps `depth` frames down, counting gevent's own."""
    if depth > 2:
        greenlet_asleep(sleep, depth - 1)
    else:
        sleep(3600)


def put_greenlets_to_sleep(count: int) -> None:
    """On this thread's hub, whose timers keep them alive."""
    import gevent  # only where it is used, as the peers' environments lack it

    for _ in range(count):
        gevent.spawn(greenlet_asleep, gevent.sleep)
    gevent.spawn(int).join()  # greenlets start in order


def _idle_hub(count: int, arrived: threading.Semaphore) -> None:
    import gevent

    native_ids.add(threading.get_native_id())
    put_greenlets_to_sleep(count)
    arrived.release()
    gevent.wait()


def _busy_hub(count: int, plan: Plan) -> None:
    import gevent

    def work() -> None:
        for _ in plan:
            busy()
            gevent.sleep(0)

    put_greenlets_to_sleep(count)
    gevent.spawn(work).get()


def run(workload: Workload, plan: Plan) -> None:
    """Starts what stands idle, which is never ended, then works until the plan ends."""
    arrived = threading.Semaphore(0)
    for _ in range(workload.threads):
        threading.Thread(target=blocked, args=(arrived,), daemon=True).start()
        arrived.acquire()
    if workload.busy_loop and workload.greenlets:
        _busy_hub(workload.greenlets, plan)
        return
    if workload.busy_loop:
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        loop.run_until_complete(_busy_loop(workload.tasks, plan))
        return
    if workload.tasks:
        main = _idle_loop(workload.tasks, arrived)
        threading.Thread(target=asyncio.run, args=(main,), daemon=True).start()
        arrived.acquire()
    if workload.greenlets:
        threading.Thread(target=_idle_hub, args=(workload.greenlets, arrived), daemon=True).start()
        arrived.acquire()
    for _ in plan:
        busy()
