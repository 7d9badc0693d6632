"""Calls each framework as a server would, with no socket."""

import asyncio
import io
import time
import types
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.harness import paired
from ddprof_native import record

Serve = Callable[[], object]  # makes _BATCH requests

_BATCH = 20
_PATH = "/users/7"


def cost(framework: str, seconds: float) -> paired.Comparison:
    """Compares a request's CPU with the setting `requests` off and on."""
    serve: Serve = globals()[f"_{framework}"]()
    with record() as recording:
        serve()
    [(name, endpoint)] = recording.profile.endpoints().items()
    if "users" not in name or endpoint.count != _BATCH:
        raise RuntimeError(f"{_BATCH} requests were recognised as {endpoint.count} of {name}")

    def one_slice(requests: bool) -> float:
        with paired.profiled(requests=requests):
            paired.timed(serve, paired.WARM_UP)
            count, start = 0, time.process_time()
            while (used := time.process_time() - start) < paired.SLICE:
                serve()
                count += _BATCH
            return used / count

    return paired.compare(lambda: one_slice(False), lambda: one_slice(True), seconds)


def _in_tasks(request: Callable[[], Awaitable[object]], loop: asyncio.AbstractEventLoop) -> Serve:
    async def batch() -> None:
        for _ in range(_BATCH):
            await request()

    return lambda: loop.run_until_complete(batch())


def _asgi(app: Any) -> Serve:
    async def send(message: object) -> None:
        pass

    async def request() -> None:
        messages = [{"type": "http.request"}]

        async def receive() -> object:
            return messages.pop() if messages else await asyncio.Future()

        scope = {"type": "http", "method": "GET", "path": _PATH, "query_string": b"", "headers": []}
        await app(scope, receive, send)

    loop = asyncio.new_event_loop()
    return _in_tasks(lambda: loop.create_task(request()), loop)


def _wsgi(app: Any) -> Serve:
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": _PATH, "wsgi.url_scheme": "http"}
    environ |= {"SERVER_NAME": "bench", "SERVER_PORT": "80"}

    def batch() -> None:
        for _ in range(_BATCH):
            body = app(environ | {"wsgi.input": io.BytesIO()}, lambda status, headers: None)
            for _ in body:
                pass
            body.close()

    return batch


def _starlette() -> Serve:
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    async def view(request: object) -> Response:
        return Response("ok")

    return _asgi(Starlette(routes=[Route("/users/{id}", view)]))


def _fastapi() -> Serve:
    from fastapi import FastAPI

    async def view(id: int) -> str:
        return "ok"

    app = FastAPI()
    app.get("/users/{id}")(view)
    return _asgi(app)


def _set_up_django() -> None:
    from django.conf import settings
    from django.http import HttpResponse
    from django.urls import path

    urls: Any = types.ModuleType("urls")
    urls.urlpatterns = [path("users/<int:id>", lambda request, id: HttpResponse("ok"))]
    settings.configure(ROOT_URLCONF=urls)


def _django_wsgi() -> Serve:
    from django.core.wsgi import get_wsgi_application

    _set_up_django()
    return _wsgi(get_wsgi_application())


def _django_asgi() -> Serve:
    from django.core.asgi import get_asgi_application

    _set_up_django()
    return _asgi(get_asgi_application())


def _flask() -> Serve:
    from flask import Flask

    app = Flask("bench")
    app.add_url_rule("/users/<int:id>", "view", lambda id: "ok")
    return _wsgi(app)


class _Connection(asyncio.Transport):
    answered: "asyncio.Future[None]"

    def write(self, data: object) -> None:
        if not self.answered.done():
            self.answered.set_result(None)

    def is_closing(self) -> bool:
        return False


def _aiohttp() -> Serve:
    from aiohttp import web

    async def view(request: object) -> web.Response:
        return web.Response(text="ok")

    async def connect() -> Any:
        app = web.Application()
        app.router.add_get("/users/{id}", view)
        runner: Any = web.AppRunner(app, access_log=None)
        await runner.setup()
        protocol = runner.server()
        protocol.connection_made(connection)
        return protocol

    def request() -> "asyncio.Future[None]":
        connection.answered = loop.create_future()
        protocol.data_received(f"GET {_PATH} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
        return connection.answered

    loop, connection = asyncio.new_event_loop(), _Connection()
    protocol = loop.run_until_complete(connect())
    return _in_tasks(request, loop)
