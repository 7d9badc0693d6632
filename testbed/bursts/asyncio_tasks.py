"""A burst among asyncio's tasks."""

import asyncio
import random
import time

from testbed.bursts.burst import CLIENTS, QUERY_SECONDS, Burst


async def query(burst: Burst) -> None:
    """Waits, as for a database."""
    start = time.monotonic()
    await asyncio.sleep(QUERY_SECONDS)
    burst.latencies.append(time.monotonic() - start)


async def _client(burst: Burst) -> None:
    for pause in burst.pauses():
        await asyncio.sleep(pause)
        await (query(burst) if burst.shape == "workers" else asyncio.create_task(query(burst)))


async def _connection(burst: Burst, wake: asyncio.Event, served: asyncio.Queue[None]) -> None:
    while await wake.wait():
        wake.clear()
        await (query(burst) if burst.shape == "anyone" else _client(burst))
        served.put_nowait(None)


async def _main(burst: Burst) -> None:
    served = asyncio.Queue[None]()
    connections: dict[asyncio.Event, asyncio.Task[None]] = {}

    async def connect(count: int) -> None:
        for _ in range(count):
            wake = asyncio.Event()
            connections[wake] = asyncio.create_task(_connection(burst, wake, served))
        await asyncio.sleep(0)

    async def call_on_anyone(wakes: list[asyncio.Event]) -> None:
        for pause in burst.pauses():
            await asyncio.sleep(pause + QUERY_SECONDS)
            random.choice(wakes).set()

    if burst.shape != "late":
        await connect(burst.idle + (CLIENTS if burst.shape in ("workers", "anyone") else 0))
    with burst.profiling:
        await asyncio.sleep(burst.quiet)
        if burst.shape == "late":
            await connect(burst.idle)
        if burst.shape == "workers":
            # At random, so that no order of creation tells them from the idle ones.
            for wake in random.sample(list(connections), CLIENTS):
                wake.set()
            for _ in range(CLIENTS):
                await served.get()
        elif burst.shape == "anyone":
            wakes = list(connections)
            await asyncio.gather(*(call_on_anyone(wakes) for _ in range(CLIENTS)))
        else:
            await asyncio.gather(*(_client(burst) for _ in range(CLIENTS)))
        await asyncio.sleep(burst.quiet)


def run(burst: Burst) -> None:
    """On a loop of its own."""
    asyncio.run(_main(burst))
