"""A burst among Trio's tasks."""

import time

import trio

from testbed.bursts.burst import CLIENTS, QUERY_SECONDS, Burst


async def query(burst: Burst) -> None:
    """Waits, as for a database."""
    start = time.monotonic()
    await trio.sleep(QUERY_SECONDS)
    burst.latencies.append(time.monotonic() - start)


async def _client(burst: Burst) -> None:
    for pause in burst.pauses():
        await trio.sleep(pause)
        async with trio.open_nursery() as request:
            request.start_soon(query, burst)


async def _connection() -> None:
    await trio.Event().wait()


async def _main(burst: Burst) -> None:
    async with trio.open_nursery() as connections:
        for _ in range(burst.idle):
            connections.start_soon(_connection)
        await trio.sleep(0)
        with burst.profiling:
            await trio.sleep(burst.quiet)
            async with trio.open_nursery() as clients:
                for _ in range(CLIENTS):
                    clients.start_soon(_client, burst)
            await trio.sleep(burst.quiet)
        connections.cancel_scope.cancel()


def run(burst: Burst) -> None:
    """In a run of its own."""
    trio.run(_main, burst)
