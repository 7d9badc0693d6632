"""A FastAPI service under uvicorn, whose profiler is switched on and off by a request."""

import asyncio
import hashlib
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI

from ddprof_native import Profiler

_profiler = Profiler(output_prefix="profile")


async def item(number: int) -> dict[str, Any]:
    """Stays on the loop."""
    return {"number": number, "parts": [{"name": f"part {i}", "price": i / 4} for i in range(20)]}


async def digest(number: int) -> dict[str, str]:
    """Offloads a small job, so that the origin link is paid for."""
    return {"digest": await asyncio.to_thread(lambda: hashlib.sha256(bytes(number)).hexdigest())}


async def switch(on: bool) -> None:
    """Starts the profiler, or stops it and drops its window."""
    if on:
        _profiler.start()
    else:
        _profiler.stop(flush=False)


def serve() -> None:
    """Prints its loopback port, and serves until it is killed."""
    app = FastAPI()
    app.get("/item/{number}")(item)
    app.get("/digest/{number}")(digest)
    app.get("/switch/{on}")(switch)
    # asyncio turns Nagle's delay off only on sockets that name their protocol.
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=60)
    uvicorn.Server(config).run(sockets=[listener])
