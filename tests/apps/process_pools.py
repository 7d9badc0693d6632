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

SHORT_JOBS = 100
truth = {"pid": os.getpid(), "tasks": {}, "requests": {}, "cpu": {}}


def crunch(seconds=0.02):
    start = time.thread_time_ns()
    burn_until_sampled(seconds)
    return time.thread_time_ns() - start


def brief(seconds):
    start = time.thread_time_ns()
    burn(seconds)
    return time.thread_time_ns() - start


def between_jobs():
    burn_until_sampled(0.01)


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


async def as_request(endpoint, work):
    request = _native.Request()
    _native.REQUEST.set(request)
    request.name(endpoint)
    truth["requests"][endpoint] = request.id
    await work
    request.end()


async def starts_the_worker(pool):
    with labels(tenant="acme"), set_trace_context(1 << 100, 2, 3):
        await offload(pool, crunch, 0.1)


async def comes_second(pool):
    with labels(plan="é" * 100):
        await offload(pool, crunch, 0.05)


async def traced(pool):
    root = _native.Span(7, 70, 70, None, None)
    root.describe("web", "GET /traced")
    _native.SPAN.set(_native.Span(7, 71, 70, root, root))
    await offload(pool, crunch)


async def light(pool):
    for _ in range(SHORT_JOBS):
        await offload(pool, brief, 0.0005)


async def heavy(pool):
    for _ in range(SHORT_JOBS):
        await offload(pool, brief, 0.001)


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
    list(pool.map(crunch, [0.005] * 2, chunksize=2))


WAYS = {
    "apply": lambda pool: pool.apply(crunch, (0.005,)),
    "apply_async": lambda pool: pool.apply_async(func=crunch, args=(0.005,)).get(),
    "map": lambda pool: pool.map(crunch, [0.005]),
    "map_async": lambda pool: pool.map_async(crunch, [0.005]).get(),
    "starmap": lambda pool: pool.starmap(crunch, [(0.005,)]),
    "starmap_async": lambda pool: pool.starmap_async(crunch, [(0.005,)]).get(),
    "imap": lambda pool: list(pool.imap(crunch, [0.005])),
    "imap_unordered": lambda pool: list(pool.imap_unordered(crunch, [0.003] * 2, 2)),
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
