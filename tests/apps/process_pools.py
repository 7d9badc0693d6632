"""Submits to process pools in every way, and prints what it measured. Takes a start method."""

import asyncio
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from support import burn, burn_until_sampled

from ddprof_native import _native, labels, set_trace_context

# At the coarsest, a CPU timer fires every 10 ms. A task's CPU is exact from eight such periods.
BRIEFLY = 0.025
SHORT_JOBS = 100
truth = {"pid": os.getpid(), "tasks": {}, "requests": {}, "cpu": {}}


def crunch(seconds=BRIEFLY):
    start = time.thread_time_ns()
    burn_until_sampled(seconds)
    return time.thread_time_ns() - start


def brief(seconds):
    start = time.thread_time_ns()
    burn(seconds)
    return time.thread_time_ns() - start


def between_jobs():
    burn_until_sampled(BRIEFLY)


def leaves_labels_behind():
    labels(left="behind").__enter__()
    set_trace_context(9, 9)


def uses_a_pool_itself():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as inner:
        inner.submit(crunch).result()


async def offload(pool, function, *arguments):
    name = asyncio.current_task().get_name()
    truth["tasks"][name] = id(asyncio.current_task())
    used = await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)
    truth["cpu"][name] = truth["cpu"].get(name, 0) + (used or 0)
    if name == "starts_the_worker":
        burn_until_sampled(BRIEFLY)  # for a sample of its own to compare with


async def as_request(endpoint, work):
    request = _native.Request()
    _native.REQUEST.set(request)
    request.name(endpoint)
    truth["requests"][endpoint] = request.id
    await work
    request.end()


async def starts_the_worker(pool):
    with labels(tenant="acme"), set_trace_context(1 << 100, 2, 3):
        await offload(pool, crunch, 0.12)


async def comes_second(pool):
    with labels(plan="é" * 100):
        await offload(pool, crunch, 0.12)


async def traced(pool):
    root = _native.Span(7, 70, 70, None, None)
    root.describe("web", "GET /traced")
    _native.SPAN.set(_native.Span(7, 71, 70, root, root))
    await offload(pool, crunch)


async def light(pool):
    for _ in range(SHORT_JOBS):
        await offload(pool, brief, 0.0012)


async def heavy(pool):
    for _ in range(SHORT_JOBS):
        await offload(pool, brief, 0.0016)


def in_a_thread_job(pool):
    pool.submit(crunch).result()


async def through_threads(pool):
    with ThreadPoolExecutor(1) as threads:
        await offload(threads, in_a_thread_job, pool)


async def nested(pool):
    await offload(pool, uses_a_pool_itself)


async def serve(pool):
    def start(function, endpoint=None):
        work = as_request(endpoint, function(pool)) if endpoint else function(pool)
        return asyncio.create_task(work, name=function.__name__)

    await start(starts_the_worker, "GET /first")
    await start(comes_second, "GET /second")
    await start(traced)
    await asyncio.gather(start(light), start(heavy))
    await start(through_threads)
    await start(nested)


def by_executor_map(pool):
    pool.submit(leaves_labels_behind).result()
    list(pool.map(crunch, [BRIEFLY] * 2, chunksize=2))


WAYS = {
    "apply": lambda pool: pool.apply(crunch, (BRIEFLY,)),
    "apply_async": lambda pool: pool.apply_async(func=crunch, args=(BRIEFLY,)).get(),
    "map": lambda pool: pool.map(crunch, [BRIEFLY]),
    "map_async": lambda pool: pool.map_async(crunch, [BRIEFLY]).get(),
    "starmap": lambda pool: pool.starmap(crunch, [(BRIEFLY,)]),
    "starmap_async": lambda pool: pool.starmap_async(crunch, [(BRIEFLY,)]).get(),
    "imap": lambda pool: list(pool.imap(crunch, [BRIEFLY])),
    "imap_unordered": lambda pool: list(pool.imap_unordered(crunch, [BRIEFLY] * 2, 2)),
}


def by_pool(context):
    with labels(made="the pool"):
        pool = context.Pool(1, between_jobs)
    for name, submit in WAYS.items():
        with labels(way=name):
            submit(pool)
    pool.close()
    pool.join()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with ProcessPoolExecutor(1, context, between_jobs) as executor:
        asyncio.run(serve(executor))
        by_executor_map(executor)
    by_pool(context)
    print(json.dumps(truth | {"ways": list(WAYS)}))
