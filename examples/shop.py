"""A FastAPI service under uvicorn, with clients that drive it. It measures what it really does.

    ddprof-native run -o shop.pprof examples/shop.py [ROUNDS] > truth.json

It has no profiler code. docs/requests.md asks the profile the questions to which the printed JSON
has the true answers.
"""

import asyncio
import contextlib
import hashlib
import http.client
import json
import socket
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import anyio
import uvicorn
from fastapi import FastAPI

POOL = ThreadPoolExecutor(max_workers=2, thread_name_prefix="pool")
CLIENTS = ["/invoice", "/invoice", "/search", "/dashboard", "/login", "/login", "/login"]

jobs: list[tuple[str, int, int]] = []  # endpoint, time in the queue, CPU
stalls: list[tuple[str, int]] = []  # task, length
results: list[bytes] = []


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Leaves AnyIO two workers too, so that the plain `def` route has to queue."""
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    yield


app = FastAPI(lifespan=lifespan)


def crunch(endpoint: str, milliseconds: int, submitted: int | None = None) -> None:
    """Every endpoint spends its CPU here, so a worker's own stack cannot tell them apart."""
    queued = time.monotonic_ns() - submitted if submitted else 0
    start = time.thread_time_ns()
    while time.thread_time_ns() - start < milliseconds * 1e6:
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 2000)
    jobs.append((endpoint, queued, time.thread_time_ns() - start))


async def offload(endpoint: str, milliseconds: int) -> None:
    """Runs a job in the pool."""
    loop = asyncio.get_running_loop()
    await loop.run_in_executor(POOL, crunch, endpoint, milliseconds, time.monotonic_ns())


@app.get("/invoice")
async def invoice() -> None:
    """One long job."""
    await offload("GET /invoice", 40)


@app.get("/search")
async def search() -> None:
    """One short job, which queues behind the long ones. Its results are never let go: a leak."""
    await offload("GET /search", 10)
    results.extend(map(bytes, [4000] * 250))


async def panel() -> None:
    """A task of its own, under /dashboard."""
    await offload("GET /dashboard", 15)


@app.get("/dashboard")
async def dashboard() -> None:
    """Three jobs at once."""
    await asyncio.gather(panel(), panel(), panel())


@app.get("/login")
def login() -> None:
    """FastAPI runs a plain function on one of AnyIO's workers."""
    crunch("GET /login", 10)


@app.get("/export")
async def export() -> None:
    """The bug: a blocking call on the loop."""
    start = time.monotonic_ns()
    time.sleep(0.25)
    stalls.append((asyncio.current_task().get_name(), time.monotonic_ns() - start))


def client(port: int, path: str, count: int) -> None:
    """Sends requests one after another."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(count):
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            assert response.status == 200


def drive(port: int, rounds: int) -> None:
    """Runs the clients side by side, and then the one that blocks the loop."""
    with ThreadPoolExecutor(len(CLIENTS), thread_name_prefix="client") as clients:
        list(clients.map(lambda path: client(port, path, rounds), CLIENTS))
    client(port, "/export", 3)


def housekeeping() -> None:
    """Work for no request, on a worker that has served many."""
    hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 200_000)


async def main(rounds: int) -> None:
    """Serves until the clients are done."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.to_thread(drive, listener.getsockname()[1], rounds)
        finally:
            server.should_exit = True
            await serving


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 25))
    POOL.submit(housekeeping).result()
    queue_ns, cpu_ns = Counter[str](), Counter[str]()
    for endpoint, queued, cpu in jobs:
        queue_ns[endpoint] += queued
        cpu_ns[endpoint] += cpu
    truth = {"cpu": cpu_ns, "queue": +queue_ns, "stalls": dict(stalls)}
    print(json.dumps(truth | {"leaked": sum(map(sys.getsizeof, results))}))
