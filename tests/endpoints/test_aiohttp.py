"""aiohttp's requests, from its own client over one loopback connection."""

import asyncio
import time
from collections import Counter
from importlib.util import find_spec

import pytest
from calls import counts
from sampling import burn_ticks, inside, label_values

from ddprof_native import record

pytestmark = pytest.mark.skipif(not find_spec("aiohttp"), reason="needs `make servers`")


@pytest.fixture
def web():
    from aiohttp import web

    return web


def serve(app, use):
    from aiohttp.test_utils import TestClient, TestServer

    async def main():
        server = TestServer(app, host="127.0.0.1")
        # With a port in that header, the oldest aiohttp cannot make a URL with the newest yarl.
        async with TestClient(server, headers={"Host": "test"}) as client:
            return await use(client)

    return asyncio.run(main())


def test_a_request_is_named_by_its_sub_applications_and_its_resource(web, tmp_path):
    async def hello(request):
        assert request.path != "/users/0"
        return web.Response(text="hello")

    def make_app():
        app, sub, deeper = web.Application(), web.Application(), web.Application()
        for each in app, sub, deeper:
            each.add_routes([web.get("/", hello), web.get(r"/users/{id:\d+}", hello)])
        sub.add_routes([web.static("/static", tmp_path)])
        sub.add_subapp("/v2", deeper)
        app.add_subapp("/api", sub)
        return app

    async def answers(client):
        responses = [await client.request(*target.split()) for target in names]
        return [(response.status, await response.text()) for response in responses]

    (tmp_path / "a.txt").write_text("a")
    names = {
        "GET /": "GET /",
        "GET /users/7?token=secret": "GET /users/{id}",
        "GET /users/0": "GET /users/{id}",
        "GET /api/": "GET /api/",
        "GET /api/v2/users/7": "GET /api/v2/users/{id}",
        "GET /api/static/a.txt": "GET /api/static/{path}",
        "GET /api/absent": "GET <unmatched>",
        "GET /absent": "GET <unmatched>",
        "POST /users/7": "POST <unmatched>",
        "PROPFIND /": "OTHER <unmatched>",
    }
    expected = serve(make_app(), answers)
    with record() as recording:
        assert serve(make_app(), answers) == expected
    assert {status for status, _ in expected} == {200, 404, 405, 500}
    assert counts(recording) == Counter(names.values())


def test_every_stage_of_a_request_has_its_labels(web):
    def in_middleware():
        burn_ticks(recording)

    async def in_a_child():
        burn_ticks(recording)

    async def in_the_body():
        burn_ticks(recording)
        yield b"chunk"

    @web.middleware
    async def middleware(request, handler):
        in_middleware()
        return await handler(request)

    async def streams(request):
        await asyncio.create_task(in_a_child())
        return web.Response(body=in_the_body())

    async def twice(client):
        for _ in range(2):
            assert await (await client.get("/streams")).read() == b"chunk"

    app = web.Application(middlewares=[middleware])
    app.add_routes([web.get("/streams", streams)])
    with record() as recording:
        serve(app, twice)

    ids = {request.id for request in recording.profile.endpoints()["GET /streams"].slowest}
    assert len(ids) == 2
    for stage in in_middleware, in_a_child, in_the_body:
        assert label_values(inside(recording.profile, stage), "trace endpoint") == {"GET /streams"}
        assert label_values(inside(recording.profile, stage), "request id") == ids


def test_only_a_websockets_handshake_is_latency(web):
    async def socket(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        times.append(time.monotonic_ns())
        await asyncio.sleep(0.05)
        await connection.close()
        return connection

    async def connect(client):
        times.append(time.monotonic_ns())
        await (await client.ws_connect("/socket")).receive()

    app, times = web.Application(), []
    app.add_routes([web.get("/socket", socket)])
    with record() as recording:
        serve(app, connect)
    assert recording.profile.endpoints()["GET /socket"].total < times[1] - times[0]
