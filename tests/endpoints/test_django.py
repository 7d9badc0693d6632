"""Django's requests, under WSGI, under ASGI, under Starlette and from its test clients."""

import asyncio
from collections import Counter
from importlib.util import find_spec

import pytest
from calls import call_asgi, call_wsgi, counts, environ_of
from sampling import burn_ticks, inside, label_values
from support import ROOT

from ddprof_native import record

pytestmark = pytest.mark.skipif(not find_spec("django"), reason="needs `make servers`")

NAMES = {
    "GET /": "GET /",
    "GET /users/7/": "GET users/<int:id>/",
    "POST /users/8/": "POST users/<int:id>/",
    "BREW /users/7/": "OTHER users/<int:id>/",
    "GET /shops/a/items/3": "GET shops/<shop>/items/<int:id>",
    "GET /years/2020": "GET ^years/(?P<year>[0-9]+)$",
    "GET /async": "GET async",
    "GET /fails": "GET fails",
    "GET /users/7": "GET <unmatched>",  # a redirect
    "GET /refused": "GET <unmatched>",
    "GET /absent": "GET <unmatched>",
}
stages = {}


def refuses(get_response):
    def middleware(request):
        stages.get("before_routing", int)()
        assert request.path != "/refused"
        return get_response(request)

    return middleware


@pytest.fixture(autouse=True)
def site(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/apps")
    from django.http import HttpResponse, StreamingHttpResponse
    from django.urls import include, path, re_path
    from frameworks import use_django_urls

    def view(request, **values):
        return HttpResponse(repr(values))

    async def async_view(request):
        return HttpResponse("async")

    def streams(request):
        stages["in_the_view"]()
        return StreamingHttpResponse(stages["in_the_body"]() or b"" for _ in range(1))

    def batch(request):
        from django.test import Client

        return HttpResponse(Client().get("/users/1/").content)

    patterns = [
        path("", view),
        path("users/<int:id>/", view),
        path("shops/<shop>/", include([path("items/<int:id>", view)])),
        re_path("^years/(?P<year>[0-9]+)$", view),
        path("async", async_view),
        path("fails", lambda request: 1 / 0),
        path("streams", streams),
        path("batch", batch),
    ]
    use_django_urls(patterns, ["django.middleware.common.CommonMiddleware", f"{__name__}.refuses"])
    yield
    stages.clear()


@pytest.fixture(params=["wsgi", "asgi"])
def call(request, site):
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application

    if request.param == "wsgi":
        wsgi = get_wsgi_application()
        return lambda target: call_wsgi(wsgi, target)
    asgi = get_asgi_application()
    return lambda target: asyncio.run(call_asgi(asgi, target))


def test_a_request_is_named_by_its_includes_and_its_route(call):
    expected = list(map(call, NAMES))
    with record() as recording:
        assert list(map(call, NAMES)) == expected
    assert {status for status, _ in expected} == {200, 301, 404, 500}
    assert counts(recording) == Counter(NAMES.values())


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_every_stage_of_a_request_has_its_labels(call):
    def before_routing():
        burn_ticks(recording)

    def in_the_view():
        burn_ticks(recording)

    def in_the_body():
        burn_ticks(recording)

    stages.update({stage.__name__: stage for stage in (before_routing, in_the_view, in_the_body)})
    with record() as recording:
        call("GET /streams")

    [request] = recording.profile.endpoints()["GET streams"].slowest
    for stage in stages.values():
        assert label_values(inside(recording.profile, stage), "trace endpoint") == {"GET streams"}
        assert label_values(inside(recording.profile, stage), "request id") == {request.id}


def test_under_starlette_it_is_the_same_request():
    from django.core.asgi import get_asgi_application
    from starlette.applications import Starlette
    from starlette.routing import Mount

    app = Starlette(routes=[Mount("/old", get_asgi_application())])
    with record() as recording:
        for path in "/", "/users/7/", "/years/2020", "/absent":
            asyncio.run(call_asgi(app, f"GET /old{path}"))
    expected = ["/old/", "/old/users/<int:id>/", "/old/years/(?P<year>[0-9]+)$", "<unmatched>"]
    assert counts(recording) == {f"GET {name}": 1 for name in expected}


def test_middleware_around_the_application_still_has_the_response():
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse

    with record():
        response = get_wsgi_application()(environ_of("GET /"), lambda *arguments: None)
        response["Seen"] = "yes"
        assert isinstance(response, HttpResponse)
        assert (response.status_code, response["Seen"], "Seen" in response) == (200, "yes", True)
        assert list(response) == list(response) == [b"{}"]
        assert not hasattr(iter(response), "status_code")
        response.close()
        assert response.closed


def test_the_test_clients_make_requests_also_from_a_view():
    from django.test import AsyncClient, Client

    with record() as recording:
        assert Client().get("/batch").content == b"{'id': 1}"
        assert asyncio.run(AsyncClient().get("/async")).content == b"async"
    assert counts(recording) == {"GET batch": 1, "GET users/<int:id>/": 1, "GET async": 1}
