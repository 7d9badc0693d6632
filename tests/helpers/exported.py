"""A workload with every kind of label, and one window of it as a destination and a file got it."""

import asyncio
import contextlib
import threading

from receivers import Receiver, address, outcomes
from support import TIMEOUT, burn, until

from ddprof_native import Profile, Profiler, labels, set_trace_context

TRACE = "f1e2d3c4b5a69788" + "0123456789abcdef"
SPANS = ("8000000000000001", "00000000000000a2")
ROOT_SPAN = "ffffffffffffff00"


async def handle(profiler, span, tenant):
    with set_trace_context(TRACE, span, ROOT_SPAN), labels(tenant=tenant):
        be_sampled(profiler)
        await asyncio.to_thread(be_sampled, profiler)


def serve(profiler):
    async def main():
        await asyncio.gather(handle(profiler, SPANS[0], "acme"), handle(profiler, SPANS[1], "é,\n"))

    asyncio.run(main())
    return [bytes(100_000) for _ in range(100)]


def contend(profiler):
    """This thread holds a lock for which another waits. It also raises seven exceptions."""
    stock_lock, is_near = threading.Lock(), threading.Event()

    def wait_for_stock():
        with set_trace_context(TRACE, SPANS[1], ROOT_SPAN), labels(tenant="waiter"):
            is_near.set()
            with stock_lock:
                pass

    waiter = threading.Thread(target=wait_for_stock)
    with set_trace_context(TRACE, SPANS[0], ROOT_SPAN), labels(tenant="holder"):
        with stock_lock:
            waiter.start()
            is_near.wait()
            be_sampled(profiler, ticks=50)
        for _ in range(7):
            with contextlib.suppress(EOFError):
                raise EOFError
    waiter.join()


def one_window(destination, folder, work=serve, **settings):
    """Returns the requests, and the file's profile."""
    settings = {"rate": 1000, "max_overhead": 0, "upload_timeout": TIMEOUT} | settings
    with Receiver() as receiver:
        to = address(destination, receiver.url)
        with Profiler(**to, output_prefix=folder / "same", upload_interval="30m", **settings) as p:
            kept = work(p)
        del kept
    assert outcomes(p) == (2, 0, 0)
    [path] = folder.glob("same.*")
    profile = Profile.load(path)
    path.unlink()
    return receiver.requests, profile


def be_sampled(profiler, ticks=20):
    """Runs until the caller's stack and labels have been seen, however busy the machine."""
    goal = profiler.stats()["ticks"] + ticks
    for _ in until(lambda: profiler.stats()["ticks"] >= goal):
        burn(0.002)


def names_of(sample):
    return tuple(frame.name for frame in sample.frames)
