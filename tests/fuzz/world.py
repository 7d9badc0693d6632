"""Builds one of everything that the readers know, inside a fuzzer's interpreter, and parks it."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import fuzzer
import gevent
import greenlet
import trio
import uvloop

FOREVER = 1e6
REQUEST = contextvars.ContextVar("request")


class Name(str):
    pass


class Plain:
    def __init__(self):
        self._name = "inline"


class Error(Exception):
    """Its dictionary is at an offset, where other instances' are managed."""


async def park():
    await asyncio.Future()


async def stream():
    try:
        raise ValueError
    except ValueError:
        yield await park()


async def iterate():
    await anext(stream(), None)


async def gather():
    await asyncio.gather(asyncio.gather(iterate()), asyncio.Future())


async def wait_for():
    await asyncio.wait_for(asyncio.shield(park()), FOREVER)


async def group(*coroutines):
    async with asyncio.TaskGroup() as tasks:
        for coroutine in coroutines:
            tasks.create_task(coroutine, name=Name("in a group"))


async def wait(task):
    await asyncio.wait([task])


def descend(depth, parked):
    """Its frames are wide, so that a few fill more than one chunk."""
    return descend(depth - 1, parked) if depth else next(handle(parked))


def handle(parked):
    try:
        raise ValueError
    except ValueError:
        yield Parked(parked)


class Parked:
    def __init__(self, parked):
        fuzzer.mark_loop_thread()
        parked.set()
        time.sleep(FOREVER)


async def run(parked):
    for _ in range(10):
        await asyncio.sleep(0)
    unstarted = asyncio.create_task(park())
    descend(6, parked)
    await unstarted


async def main(parked):
    shared = asyncio.create_task(park())
    await group(gather(), wait_for(), wait(shared), wait(shared), run(parked))


async def in_request(parked):
    """Its loop is held while one task sleeps, and another's future is about to be completed."""
    fuzzer.mark_request(REQUEST, asyncio.current_task())
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    async def hold():
        await asyncio.sleep(0)
        loop.call_soon(future.set_result, None)
        for _ in range(70):  # more than one block of the queue holds
            loop.call_soon(id, None)
        parked.set()
        time.sleep(FOREVER)

    await group(asyncio.sleep(FOREVER), wait(future), hold())


def in_greenlets(parked):
    def stop():
        parked.set()
        time.sleep(FOREVER)

    gevent.spawn(lambda: next(gevent.sleep(FOREVER) for _ in "1"))
    gevent.spawn(lambda: greenlet.greenlet(stop).switch()).join()


async def in_trio(parked):
    fuzzer.mark_request(REQUEST, None)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)
        await trio.sleep(0.01)
        parked.set()
        time.sleep(FOREVER)


@contextlib.contextmanager
def holding(lock):
    with lock:
        yield


async def in_deadlocks(parked):
    """Two tasks want each other's locks, and a pool's worker has a lock and waits for its queue."""

    async def take(first, second):
        async with first:
            await asyncio.sleep(0)
            await second.acquire()

    def job():
        with holding(condition):
            threading.Thread(target=condition.acquire, daemon=True).start()
            pool.submit(int).result()

    a, b, condition = asyncio.Lock(), asyncio.Lock(), threading.Condition()
    pool = ThreadPoolExecutor(1)
    pool.submit(job)
    asyncio.get_running_loop().call_later(0.05, parked.set)
    await group(take(a, b), take(b, a))


def objects():
    materialised, error = Plain(), Error()
    vars(materialised)[1] = error._name = "in a dictionary"
    holes = {str(number): number for number in range(200)} | {"_name": "large"}
    for number in range(100):
        del holes[str(number)]
    return [
        *["ascii", "é" * 300, "計算\ud800", "🧵\0", Name("subclass")],
        *[0, 2**40, -1, 2**70],
        *[(1, 2), [1, 2, 3], {1, 2, 3}, set(range(300))],
        *[{"_name": 1}, {7: 1}, holes, dict.fromkeys(range(40_000))],
        *[Plain(), materialised, error, threading.main_thread()],
    ]


def build():
    from ddprof_native._integrations import _asyncio, _examples, _greenlet, _threading, _trio

    gc.disable()
    _examples._native = _threading._native = fuzzer
    fuzzer.RequestCoroutine = types.CoroutineType.__await__  # as good a wrapper
    _asyncio.attach(asyncio)
    _threading.attach(threading)
    _greenlet.attach(greenlet)
    _greenlet.attach_gevent(gevent.hub)
    _trio._learn(trio)
    descend.__code__ = descend.__code__.replace(co_stacksize=500)

    kinds = [str, int, bytes, tuple, list, set, dict, type, functools.partial]
    kinds += [asyncio.Task, asyncio.Future, asyncio.tasks._GatheringFuture]
    kinds += [getattr(types, name) for name in dir(types) if name.endswith("Type")]
    for landmark in (None, park.__code__, sys.intern("_name"), *kinds):
        fuzzer.add_landmark(landmark)
    for specimen in objects():
        fuzzer.add_object(specimen)

    for target in (
        in_greenlets,
        lambda parked: asyncio.run(in_deadlocks(parked)),
        functools.partial(trio.run, in_trio),
        lambda parked: uvloop.run(in_request(parked)),
        lambda parked: asyncio.run(in_request(parked)),
    ):
        parked = threading.Event()
        threading.Thread(target=target, args=(parked,), daemon=True).start()
        assert parked.wait(60)

    parked = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(main(parked),), daemon=True)
    thread.start()
    assert parked.wait(60)
    while sys._current_frames()[thread.ident].f_code is not Parked.__init__.__code__:
        time.sleep(0.001)
    time.sleep(0.05)  # for its last few instructions
