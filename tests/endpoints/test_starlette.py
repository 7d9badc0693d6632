"""Starlette's and FastAPI's requests, and the coroutine that stands for one of ASGI's."""

import asyncio
import contextvars
import gc
import inspect
import time
import traceback
import warnings
import weakref
from collections import Counter
from importlib.util import find_spec

import pytest
import starlette
import trio
import uvloop
from calls import call_asgi, channel, counts, is_in_request, run, scope_of
from sampling import after_ticks, burn_ticks, inside, label_values, names
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Host, Mount, Route, Router, WebSocketRoute
from starlette.staticfiles import StaticFiles

from ddprof_native import _native, record


async def hello(request):
    return PlainTextResponse("hello")


def app_of(handler, **options):
    return Starlette(routes=[Route("/{id}", handler)], **options)


class Passes(BaseHTTPMiddleware):
    async def dispatch(self, request, call_next):
        if request.url.path == "/refused":
            raise KeyError("refused")
        return await call_next(request)


def check_names(app, names):
    async def answers():
        return [await call_asgi(app, target) for target in names]

    expected = run(answers())
    with record() as recording:
        assert run(answers()) == expected
    assert counts(recording) == Counter(names.values())


@pytest.mark.parametrize("middleware", [[], [Middleware(Passes)]])
def test_a_request_is_named_by_its_mounts_and_its_route(middleware, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    inner = Starlette(routes=[Mount("/v{n}", routes=[Route("/items/{id:int}", hello)])])
    routes = [
        Route("/", hello),
        Route("/users/{id}", lambda request: PlainTextResponse("sync")),
        Route("/größe/", hello),
        Route("/whole/{rest:path}", inner),
        Route("/" + "é" * 300, hello),
        Mount("/api/{tenant}", inner),
        Mount("/static", StaticFiles(directory=tmp_path)),
        Mount("/hosted", routes=[Host("test", Router([Route("/a/", hello)]))]),
    ]
    names = {
        "GET /": "GET /",
        "GET /users/7?token=secret": "GET /users/{id}",
        "HEAD /users/8": "HEAD /users/{id}",
        "POST /users/7": "POST /users/{id}",
        "BREW /users/7": "OTHER /users/{id}",
        "STEEP /users/7": "OTHER /users/{id}",
        "GET /größe/": "GET /größe/",
        "GET /" + "é" * 300: "GET /" + "é" * 113,
        "GET /whole/x": "GET /whole/{rest:path}",
        "GET /api/acme/v2/items/3": "GET /api/{tenant}/v{n}/items/{id:int}",
        "GET /api/acme/v2/absent": "GET <unmatched>",
        "GET /api/acme/absent": "GET <unmatched>",
        "GET /static/a.txt": "GET /static/{path}",
        "GET /static/b.txt": "GET /static/{path}",
        "GET /hosted/a/": "GET /hosted/a/",
        "GET /größe": "GET <unmatched>",  # a redirect
        "PUT /absent": "PUT <unmatched>",
    }
    check_names(Starlette(routes=routes, middleware=middleware), names)


@pytest.mark.skipif(not find_spec("fastapi"), reason="needs `make servers`")
@pytest.mark.skipif(starlette.__version__ < "1", reason="that FastAPI needs a newer Starlette")
def test_fastapi_adds_the_prefixes_of_included_routers(tmp_path):
    import fastapi

    app, sub = fastapi.FastAPI(), fastapi.FastAPI()
    outer, inner = fastapi.APIRouter(prefix="/shops/{shop}"), fastapi.APIRouter()
    for each in app, sub, inner:
        each.get("/items/{id}")(lambda id: id)
    inner.get("")(lambda: 0)
    inner.add_route("/plain", hello)
    outer.include_router(inner, prefix="/stock")
    outer.mount("/sub", sub)
    (tmp_path / "index.html").write_text("a")
    app.frontend("/site", directory=tmp_path)
    inner.frontend("/help", directory=tmp_path)
    for prefix in "/v1", "/v2":
        app.include_router(outer, prefix=prefix)
    sub.include_router(inner, prefix="/again")
    app.mount("/sub", sub)
    names = {
        "GET /items/1": "GET /items/{id}",
        "GET /v1/shops/a/stock/items/1": "GET /v1/shops/{shop}/stock/items/{id}",
        "GET /v2/shops/a/stock/items/1": "GET /v2/shops/{shop}/stock/items/{id}",
        "PUT /v2/shops/a/stock/items/1": "PUT /v2/shops/{shop}/stock/items/{id}",
        "GET /v2/shops/a/stock": "GET /v2/shops/{shop}/stock",
        "GET /v2/shops/a/stock/plain": "GET /v2/shops/{shop}/stock/plain",
        "GET /v2/sub/items/1": "GET /v2/sub/items/{id}",
        "GET /sub/items/1": "GET /sub/items/{id}",
        "GET /sub/again/items/1": "GET /sub/again/items/{id}",
        "GET /site/index.html": "GET /site/{path}",
        "GET /sub/again/help/index.html": "GET /sub/again/help/{path}",
        "GET /sub/absent": "GET <unmatched>",
    }
    check_names(app, names)


@pytest.mark.slow
def test_a_hundred_thousand_unrouted_urls_make_one_endpoint():
    async def main():
        app = Starlette(routes=[Route("/", hello)])
        app.router.redirect_slashes = False
        app.router.default = PlainTextResponse("absent", 404)  # cheaper than an exception
        for number in range(100_000):
            await call_asgi(app, f"GET /{number}")

    with record(rate=100) as recording:
        run(main())
    assert counts(recording) == {"GET <unmatched>": 100_000}


@pytest.mark.parametrize("path", ["/refused", "/1"])
def test_an_error_is_counted_and_has_the_same_traceback(path):
    async def fails(request):
        raise KeyError("fails")

    def frames():
        with pytest.raises(KeyError) as raised:
            run(call_asgi(app_of(fails, middleware=[Middleware(Passes)]), f"GET {path}"))
        return [(frame.filename, frame.lineno) for frame in traceback.extract_tb(raised.tb)]

    expected = frames()
    with record() as recording:
        assert frames() == expected
    assert counts(recording) == {"GET /{id}" if path == "/1" else "GET <unmatched>": 1}


@pytest.mark.interpreter
def test_the_application_and_its_coroutine_look_as_they_did():
    app = app_of(hello)

    def looks():
        coroutine = app(scope_of("GET /1"), *channel([]))
        with warnings.catch_warnings(action="ignore"):  # asyncio's is deprecated
            seen = [asyncio.iscoroutinefunction(app.__call__), asyncio.iscoroutine(coroutine)]
        seen += inspect.iscoroutinefunction(app.__call__), inspect.signature(app)
        seen += inspect.signature(app.__call__), inspect.iscoroutine(coroutine)
        seen += inspect.isawaitable(coroutine), inspect.getcoroutinestate(coroutine)
        seen += coroutine.__qualname__, coroutine.cr_code, weakref.ref(coroutine)() is coroutine
        with pytest.warns(RuntimeWarning, match="'Starlette.__call__' was never awaited"):
            del coroutine
        return seen

    expected, originals = looks(), dict(vars(Starlette))
    with record() as recording:
        assert vars(Starlette) != originals
        assert looks() == expected
    assert counts(recording) == {}
    assert vars(Starlette) == originals


@pytest.mark.interpreter
@pytest.mark.parametrize("ending", ["return", "cancel", "close", "drop", "collect"])
def test_a_request_counts_once_however_it_ends(ending):
    class Suspends:
        def __await__(self):
            yield

    async def handler(request):
        await Suspends()
        return PlainTextResponse("")

    def drive():
        receive, send = channel(sent := [])
        coroutine = app_of(handler)(scope=scope_of("GET /1"), receive=receive, send=send)
        assert coroutine.send(None) is None
        assert is_in_request()
        if ending == "close":
            coroutine.close()
        elif ending == "collect":
            sent.append(coroutine)
        elif ending != "drop":
            with pytest.raises(StopIteration if ending == "return" else asyncio.CancelledError):
                coroutine.send(None) if ending == "return" else coroutine.throw(
                    asyncio.CancelledError
                )
            assert not is_in_request()
            with pytest.raises(RuntimeError, match="cannot reuse"):
                coroutine.send(None)

    with record() as recording:
        contextvars.Context().run(drive)
        gc.collect()
    assert counts(recording) == {"GET /{id}": 1}


def test_every_stage_of_a_request_has_its_labels():
    def before_routing():
        burn_ticks(recording)

    def in_a_thread():
        burn_ticks(recording)

    async def in_a_child():
        burn_ticks(recording)

    async def in_the_body():
        burn_ticks(recording)
        yield b""

    def in_the_background():
        answered.append(time.monotonic_ns())
        burn_ticks(recording)

    def afterwards():
        burn_ticks(recording)

    class Early(BaseHTTPMiddleware):
        async def dispatch(self, request, call_next):
            before_routing()
            return await call_next(request)

    async def handler(request):
        await asyncio.gather(in_a_child(), asyncio.to_thread(in_a_thread))
        return StreamingResponse(in_the_body(), background=BackgroundTask(in_the_background))

    async def main():
        await call_asgi(app, "GET /in/1")
        afterwards()

    app = Starlette(routes=[Mount("/in", app_of(handler))], middleware=[Middleware(Early)])
    answered = []
    with record() as recording:
        start = time.monotonic_ns()
        run(main())

    [request] = recording.profile.endpoints()["GET /in/{id}"].slowest
    assert request.duration < answered[0] - start
    for stage in before_routing, in_a_thread, in_a_child, in_the_body, in_the_background:
        samples = inside(recording.profile, stage)
        assert label_values(samples, "trace endpoint") == {"GET /in/{id}"}, stage
        assert label_values(samples, "request id") == {request.id}, stage
    later = inside(recording.profile, afterwards)
    assert label_values(later, "request id") == {None}


@pytest.mark.parametrize("caller", ["view", "middleware", "background"])
def test_a_request_that_begins_inside_another_is_its_own(caller):
    async def call_if(place, path):
        if place == caller and path == "/outer":
            before = _native.REQUEST.get()
            await call_asgi(app, "GET /inner")
            assert _native.REQUEST.get() is before

    async def outer(request):
        await call_if("view", "/outer")
        return PlainTextResponse("", background=BackgroundTask(call_if, "background", "/outer"))

    class Calls(BaseHTTPMiddleware):
        async def dispatch(self, request, call_next):
            await call_if("middleware", request.url.path)
            return await call_next(request)

    routes = [Route("/outer", outer), Route("/inner", hello)]
    app = Starlette(routes=routes, middleware=[Middleware(Calls)])
    with record() as recording:
        run(call_asgi(app, "GET /outer"))
    assert counts(recording) == {"GET /outer": 1, "GET /inner": 1}


def test_lifespans_and_websockets_are_no_requests_and_inherit_none():
    seen = []

    async def socket(websocket):
        seen.append(is_in_request())

    async def lifespan():
        events = [{"type": "lifespan.shutdown"}, {"type": "lifespan.startup"}]
        await app({"type": "lifespan"}, lambda: asyncio.sleep(0, events.pop()), channel([])[1])

    async def connects(scope, receive, send):
        await app(scope_of("GET /in/socket", "websocket"), *channel([]))

    async def main():
        await lifespan()
        await connects(None, None, None)
        await Starlette(routes=[Mount("/raw", connects)])(scope_of("GET /raw/"), *channel([]))

    app = Starlette(routes=[Mount("/in", routes=[WebSocketRoute("/socket", socket)])])
    with record() as recording:
        run(main())
    assert seen == [False, False]
    assert counts(recording) == {"GET /raw/{path}": 1}


@pytest.mark.interpreter
@pytest.mark.parametrize("is_root", [False, True])
@pytest.mark.parametrize("loop", ["asyncio", "uvloop", "trio"])
def test_stacks_are_whole_through_the_requests_coroutine(loop, is_root):
    def computes():
        burn_ticks(recording)

    async def waits():
        await to_thread(after_ticks, recording)

    async def handler(request):
        computes()
        await waits()
        return PlainTextResponse("")

    async def caller(*arguments):
        await app(*arguments)

    async def main():
        function, arguments = app if is_root else caller, (scope_of("GET /1"), *channel([]))
        if loop == "trio":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(function, *arguments, name="served")
        else:
            await asyncio.create_task(function(*arguments), name="served")

    app = app_of(handler)
    to_thread = trio.to_thread.run_sync if loop == "trio" else asyncio.to_thread
    with record() as recording:
        trio.run(main) if loop == "trio" else (uvloop if loop == "uvloop" else asyncio).run(main())

    callers = [main] if is_root else [main, caller]
    chain = [function.__qualname__ for function in (*callers, Starlette.__call__, handler)]
    for function in computes, waits:
        samples = inside(recording.profile, function).samples
        assert samples
        for sample in samples:
            assert sample.labels["trace endpoint"] == "GET /{id}"
            assert sample.labels.get("origin task name", sample.labels.get("task name")) == "served"
            is_job = "origin task name" in sample.labels  # which stands on its own task alone
            assert [name for name in names(sample) if name in chain] == chain[is_job:]
            assert not is_job or names(sample)[0] == chain[1]


def test_a_request_that_is_routed_between_two_profilers_is_not_called_unmatched():
    async def pauses(request, call_next):
        with_hooks.stop()
        response = await call_next(request)
        later.append(record().__enter__())
        return response

    app, later = app_of(hello, middleware=[Middleware(BaseHTTPMiddleware, dispatch=pauses)]), []
    with record() as with_hooks:
        assert run(call_asgi(app, "GET /1")) == (200, b"hello")
    assert later[0].stop().endpoints() == {}


def test_the_setting_turns_it_off_and_the_last_stop_leaves_a_wrapped_hook_inert():
    app, original = app_of(hello), Starlette.__call__
    with record(requests=False) as without:
        assert Starlette.__call__ is original
        with record():
            hook = Starlette.__call__
            Starlette.__call__ = lambda *arguments: hook(*arguments)
        try:
            run(call_asgi(app, "GET /1"))
            with record() as again:
                run(call_asgi(app, "GET /1"))
        finally:
            Starlette.__call__ = original
        run(call_asgi(app, "GET /1"))
    assert counts(again) == counts(without) == {"GET /{id}": 1}
