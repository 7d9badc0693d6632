"""A burst among gevent's greenlets. Nothing is monkey-patched, so a test can run it in-process."""

import random
import time

import gevent
from gevent.event import Event
from gevent.queue import Queue

from testbed.bursts.burst import CLIENTS, QUERY_SECONDS, Burst


def query(burst: Burst) -> None:
    """Waits, as for a database."""
    start = time.monotonic()
    gevent.sleep(QUERY_SECONDS)
    burst.latencies.append(time.monotonic() - start)


def _client(burst: Burst) -> None:
    for pause in burst.pauses():
        gevent.sleep(pause)
        if burst.shape == "workers":
            query(burst)
        else:
            gevent.spawn(query, burst).get()


def _connection(burst: Burst, wake: Event, served: Queue) -> None:
    while wake.wait():
        wake.clear()
        (query if burst.shape == "anyone" else _client)(burst)
        served.put(None)


def run(burst: Burst) -> None:
    """On this thread's hub."""
    served = Queue()
    connections: dict[Event, gevent.Greenlet] = {}

    def connect(count: int) -> None:
        for _ in range(count):
            wake = Event()
            connections[wake] = gevent.spawn(_connection, burst, wake, served)
        gevent.spawn(int).join()  # greenlets start in order

    def call_on_anyone(wakes: list[Event]) -> None:
        for pause in burst.pauses():
            gevent.sleep(pause + QUERY_SECONDS)
            random.choice(wakes).set()

    if burst.shape != "late":
        connect(burst.idle + (CLIENTS if burst.shape in ("workers", "anyone") else 0))
    try:
        with burst.profiling:
            gevent.sleep(burst.quiet)
            if burst.shape == "late":
                connect(burst.idle)
            if burst.shape == "workers":
                # At random, so that no order of creation tells them from the idle ones.
                for wake in random.sample(list(connections), CLIENTS):
                    wake.set()
                for _ in range(CLIENTS):
                    served.get()
            elif burst.shape == "anyone":
                wakes = list(connections)
                gevent.joinall([gevent.spawn(call_on_anyone, wakes) for _ in range(CLIENTS)])
            else:
                clients = [gevent.spawn(_client, burst) for _ in range(CLIENTS)]
                gevent.joinall(clients, raise_error=True)
            gevent.sleep(burst.quiet)
    finally:
        gevent.killall(list(connections.values()))
