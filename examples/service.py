"""A small asyncio service that offloads its work to one thread pool, and a client that drives it.

To a profiler that sees only threads, the pool's CPU belongs to nobody. /invoice and /search even
spend theirs in the same function, so their stacks barely differ. The origin task tells them apart:

    ddprof-native run examples/service.py [SECONDS]
"""

import asyncio
import hashlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor

POOL = ThreadPoolExecutor(max_workers=3, thread_name_prefix="pool")


def render(rows: int) -> bytes:
    """Pure Python, which holds the GIL."""
    lines = []
    for row in range(rows):
        lines.append(f"<tr><td>{row}</td><td>{row * 19.99:.2f}</td></tr>")
    return f"{len(''.join(lines))} bytes rendered".encode()


def check_password(password: bytes) -> bytes:
    """Native code, which releases the GIL."""
    return hashlib.pbkdf2_hmac("sha256", password, b"example", 30_000).hex().encode()


def query_stock() -> bytes:
    """A blocking driver: it occupies a worker, but costs no CPU."""
    time.sleep(0.02)
    return b"in stock"


ROUTES = {
    "/invoice": (render, 40_000),
    "/search": (render, 8_000),
    "/login": (check_password, b"correct horse"),
    "/stock": (query_stock,),
}


async def respond(path: str) -> bytes:
    """Builds the response to one request."""
    if path not in ROUTES:
        return b"HTTP/1.0 404 Not Found\r\n\r\n"
    body = await asyncio.get_running_loop().run_in_executor(POOL, *ROUTES[path])
    return b"HTTP/1.0 200 OK\r\n\r\n" + body


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answers one connection, in a task that is named after its request."""
    method, path, *_ = (await reader.readuntil(b"\r\n\r\n")).decode().split()
    writer.write(await asyncio.create_task(respond(path), name=f"{method} {path}"))
    writer.close()
    await writer.wait_closed()


async def visit(port: int, deadline: float) -> int:
    """Asks for each page in turn until the deadline, and returns the number of requests."""
    requests = 0
    while time.monotonic() < deadline:
        for path in ROUTES:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            await reader.read()
            writer.close()
            await writer.wait_closed()
            requests += 1
    return requests


async def main(seconds: float) -> None:
    """Serves on a free loopback port while three visitors browse."""
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        deadline = time.monotonic() + seconds
        counts = await asyncio.gather(*(visit(port, deadline) for _ in range(3)))
    print(f"Served {sum(counts)} requests.")


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]) if len(sys.argv) > 1 else 2))
