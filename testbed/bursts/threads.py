"""A burst among threads. Each request wakes one of the idle ones, at random, which serves it."""

import random
import threading
import time
from queue import SimpleQueue

from testbed.bursts.burst import CLIENTS, QUERY_SECONDS, Burst

_Inbox = SimpleQueue[threading.Event | None]  # an event to set once it is served, or None to end


def query(burst: Burst) -> None:
    """Waits, as for a database."""
    start = time.monotonic()
    time.sleep(QUERY_SECONDS)
    burst.latencies.append(time.monotonic() - start)


def _client(burst: Burst, inboxes: list[_Inbox]) -> None:
    for pause in burst.pauses():
        time.sleep(pause)
        random.choice(inboxes).put(served := threading.Event())
        served.wait()


def _worker(burst: Burst, inbox: _Inbox) -> None:
    while served := inbox.get():
        query(burst)
        served.set()


def run(burst: Burst) -> None:
    """Needs at least one idle thread."""
    if not burst.idle:
        raise ValueError("no thread would serve the requests")
    inboxes = [_Inbox() for _ in range(burst.idle)]
    workers = [threading.Thread(target=_worker, args=(burst, inbox)) for inbox in inboxes]
    clients = [threading.Thread(target=_client, args=(burst, inboxes)) for _ in range(CLIENTS)]
    try:
        for worker in workers:
            worker.start()
        with burst.profiling:
            time.sleep(burst.quiet)
            for client in clients:
                client.start()
            for client in clients:
                client.join()
            time.sleep(burst.quiet)
    finally:
        for inbox in inboxes:
            inbox.put(None)
    for worker in workers:
        worker.join()
