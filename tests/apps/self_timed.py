"""A service for a real server, which times its own requests, and records while it is told to.

Each request is timed twice: in its view, and from outside the framework. They go to files in the
current folder.
"""

import asyncio
import gc
import os
import sys
import time

import frameworks
from sampling import burn_seen

from ddprof_native import record

recordings = []
gc.disable()  # a full collection outside a view would be CPU that no view has counted


def note(file, name, nanoseconds):
    with open(file, "a") as lines:
        lines.write(f"{name} {nanoseconds}\n")


def start(id: str):
    recordings.append(record(cpu_timers=id == "timers").__enter__())
    return "started"


def stop(id: str):
    recordings.pop().stop().save(f"{id}.pprof")
    return "stopped"


def sleeps(id: str):
    began = time.monotonic_ns()
    time.sleep(int(id) / 1000)
    note("inner", "sleeps", time.monotonic_ns() - began)
    return id


def burner(name):
    def burns(id: str):
        note("cpu", name, burn_seen(recordings[0], int(id) / 1000))
        return id

    return burns


VIEWS = {"start": start, "stop": stop, "sleeps": sleeps} | {
    name: burner(name) for name in ("light", "heavy")
}


def note_end(path, began):
    note("outer", path.split("/")[1], time.monotonic_ns() - began)


def timed_asgi(app):
    async def timed(scope, receive, send):
        began = time.monotonic_ns()
        await app(scope, receive, send)
        note_end(scope["path"], began)

    return timed


def timed_wsgi(app):
    def timed(environ, start_response):
        began = time.monotonic_ns()
        body = app(environ, start_response)
        for chunk in body:  # noqa: UP028, as `yield from` might close it too
            yield chunk
        body.close()
        note_end(environ["PATH_INFO"], began)

    return timed


def serve_aiohttp(app, descriptor):
    import socket

    from aiohttp import web

    def make_request(*arguments, make=app._make_request):
        """The server calls this just before it starts the request's task."""
        request = make(*arguments)
        began[id(request)] = time.monotonic_ns()
        return request

    @web.middleware
    async def timed(request, handler):
        path, start = request.path, began[id(request)]
        asyncio.current_task().add_done_callback(lambda task: note_end(path, start))
        return await handler(request)

    began = {}
    app._make_request = make_request
    app.middlewares.append(timed)
    web.run_app(app, sock=socket.socket(fileno=descriptor), print=None)


app = getattr(frameworks, os.environ["FRAMEWORK"] + "_app")(VIEWS)
asgi, wsgi = timed_asgi(app), timed_wsgi(app)

if __name__ == "__main__":
    serve_aiohttp(app, int(sys.argv[1]))
