"""Flask's requests, their greenlets, and the body that stands for one of WSGI's."""

import asyncio
import contextvars
import gc
import inspect
import io
import sys
import textwrap
import time
import traceback
import warnings
import wsgiref.util
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from calls import call_asgi, call_wsgi, channel, counts, environ_of, is_in_request, run, scope_of
from children import observe
from sampling import burn_ticks, inside, label_values

from ddprof_native import _native, record

pytestmark = pytest.mark.skipif(not find_spec("flask"), reason="needs `make servers`")


@pytest.fixture
def flask():
    import flask

    return flask


@pytest.fixture
def app(flask):
    app = flask.Flask("test")
    app.add_url_rule("/users/<int:id>", "user", lambda id: str(id))
    return app


def start(app, target, **environ):
    return app(environ_of(target) | environ, lambda *arguments: None)


def test_a_request_is_named_by_its_mounts_its_blueprints_and_its_rule(flask, app):
    from werkzeug.middleware.dispatcher import DispatcherMiddleware

    def plain(environ, start_response):
        start_response("200 OK", [])
        return [b"plain"]

    def looks_elsewhere():
        with app.test_request_context("/users/1"):
            return "looked"

    outer, inner = flask.Blueprint("outer", "test"), flask.Blueprint("inner", "test")
    inner.add_url_rule("/items/", "items", lambda shop: shop)
    outer.register_blueprint(inner, url_prefix="/stock")
    app.register_blueprint(outer, url_prefix="/shops/<shop>")
    app.add_url_rule("/looks", "looks", looks_elsewhere)
    app.add_url_rule("/fails", "fails", lambda: 1 / 0)
    app.logger.disabled = True
    mounts = {"/v1": app, "/v1/beta": app, "/metrics": plain}
    front = flask.Flask("front")
    front.add_url_rule("/users/<id>", "forwards", lambda id: app)
    front.wsgi_app = DispatcherMiddleware(front.wsgi_app, {"/back": app})
    whole = DispatcherMiddleware(app, mounts | {"/front": front})
    names = {
        "GET /users/7": "GET /users/<int:id>",
        "GET /shops/a/stock/items/": "GET /shops/<shop>/stock/items/",
        "GET /shops/a/stock/items": "GET <unmatched>",  # a redirect
        "GET /looks": "GET /looks",
        "GET /fails": "GET /fails",
        "GET /static/a.txt": "GET /static/<path:filename>",
        "POST /users/7": "POST <unmatched>",
        "BREW /users/7": "OTHER <unmatched>",
        "GET /v1/users/7": "GET /v1/users/<int:id>",
        "GET /v1/beta/users/7": "GET /v1/beta/users/<int:id>",
        "GET /v1/absent": "GET <unmatched>",
        "GET /v12/users/7": "GET <unmatched>",
        "GET /metrics": "GET /metrics/{path}",
        "GET /front/back/users/7": "GET /front/back/users/<int:id>",
        "GET /front/users/7": "GET /front/users/<id>",
    }

    def answers():
        return [call_wsgi(whole, target, SCRIPT_NAME="/from/a/header") for target in names]

    expected = answers()
    with record() as recording:
        assert answers() == expected
    assert counts(recording) == Counter(names.values())


def test_under_starlette_it_is_the_same_request(app):
    from asgiref.wsgi import WsgiToAsgi
    from starlette.applications import Starlette
    from starlette.routing import Mount

    with warnings.catch_warnings(action="ignore"):
        from starlette.middleware.wsgi import WSGIMiddleware

    outer = Starlette(routes=[Mount("/a", WSGIMiddleware(app)), Mount("/b", WsgiToAsgi(app))])
    with record() as recording:
        assert run(call_asgi(outer, "GET /a/users/7")) == (200, b"7")
        assert run(call_asgi(outer, "GET /b/users/7")) == (200, b"7")
        assert run(call_asgi(outer, "GET /a/absent"))[0] == 404
    expected = ["GET /a/users/<int:id>", "GET /b/users/<int:id>", "GET <unmatched>"]
    assert counts(recording) == dict.fromkeys(expected, 1)


def test_a_servers_next_request_is_its_own_though_it_inherits_one_that_is_in_flask(app):
    from asgiref.wsgi import WsgiToAsgi
    from starlette.applications import Starlette
    from starlette.routing import Mount

    async def send(message):
        """uvicorn starts a pipelined request from here."""
        if message["type"] == "http.response.body" and not message.get("more_body"):
            await asyncio.create_task(call_asgi(outer, "GET /a/users/7"))

    outer = Starlette(routes=[Mount("/a", WsgiToAsgi(app))])
    with record() as recording:
        run(outer(scope_of("GET /a/absent"), channel([])[0], send))
    assert counts(recording) == {"GET <unmatched>": 1, "GET /a/users/<int:id>": 1}


def test_every_stage_of_a_request_has_its_labels(flask, app):
    def before_routing():
        burn_ticks(recording)

    def in_a_pool():
        burn_ticks(recording)

    def in_the_body():
        burn_ticks(recording)
        yield b"chunk"

    def in_the_server():
        burn_ticks(recording)

    def at_the_close():
        burn_ticks(recording)

    def afterwards():
        burn_ticks(recording)

    @app.route("/streams")
    def streams():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(in_a_pool).result()
        response = flask.Response(in_the_body())
        response.call_on_close(at_the_close)
        return response

    def middleware(*arguments, inner=app.wsgi_app):
        before_routing()
        return inner(*arguments)

    app.wsgi_app = middleware
    with record() as recording:
        body = start(app, "GET /streams")
        for _ in body:
            in_the_server()
        body.close()
        afterwards()

    [request] = recording.profile.endpoints()["GET /streams"].slowest
    for stage in before_routing, in_a_pool, in_the_body, in_the_server, at_the_close:
        assert label_values(inside(recording.profile, stage), "trace endpoint") == {"GET /streams"}
        assert label_values(inside(recording.profile, stage), "request id") == {request.id}
    assert label_values(inside(recording.profile, afterwards), "request id") == {None}


@pytest.mark.interpreter
@pytest.mark.parametrize("ending", ["closed", "unread", "dropped", "elsewhere", "interleaved"])
def test_a_request_counts_once_however_it_ends(ending, flask, app):
    def chunks():
        for _ in range(2):
            yield str(_native.REQUEST.get().id)

    def serve():
        body = start(app, "GET /streams")
        own = str(_native.REQUEST.get().id).encode()
        if ending == "elsewhere":
            assert contextvars.Context().run(list, body) == [own, own]
        elif ending == "interleaved":
            other = start(app, "GET /streams")
            assert list(zip(body, other, strict=True)) == [(own, b"%d" % (int(own) + 1))] * 2
            other.close()
        elif ending == "closed":
            assert list(body) == [own, own]
        if ending != "dropped":
            body.close()
            body.close()
        assert ending == "dropped" or not is_in_request()

    app.add_url_rule("/streams", "streams", lambda: flask.Response(chunks()))
    with record() as recording:
        contextvars.Context().run(serve)
    assert counts(recording) == {"GET /streams": 1 + (ending == "interleaved")}


def test_the_close_of_an_unread_body_is_not_latency(app):
    """A server does not read a file that it sends by sendfile(), or for a client that has left."""

    @app.after_request
    def notes_the_close(response):
        response.call_on_close(lambda: (times.append(time.monotonic_ns()), time.sleep(0.01)))
        return response

    with record() as recording:
        times = [time.monotonic_ns()]
        start(app, "GET /users/7").close()
    assert recording.profile.endpoints()["GET /users/<int:id>"].total < times[1] - times[0]


def test_a_view_has_its_request_back_once_it_has_read_anothers_body(app):
    @app.route("/forwards")
    def forwards():
        own = _native.REQUEST.get()
        return f"{b''.join(start(app, 'GET /users/7')).decode()} {_native.REQUEST.get() is own}"

    with record() as recording:
        assert call_wsgi(app, "GET /forwards") == (200, b"7 True")
    assert counts(recording) == {"GET /forwards": 1, "GET /users/<int:id>": 1}


@pytest.mark.interpreter
def test_a_body_that_the_collector_closes_sets_no_variable(app):
    """3.11 may collect in the middle of setting one, and crashes if a finalizer sets another."""

    def middleware():
        yield from start(app, "GET /users/7")

    def collect():
        gc.collect()
        return dict(contextvars.copy_context())

    with record() as recording:
        cycle = [middleware()]
        cycle.append(cycle)
        contextvars.Context().run(next, cycle[0])
        del cycle
        assert contextvars.Context().run(collect) == {}
    assert counts(recording) == {"GET /users/<int:id>": 1}


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it collects only between instructions")
def test_nor_does_one_that_a_view_has_abandoned(app):
    def middleware():
        yield from start(app, "GET /users/7")

    @app.route("/abandons")
    def abandons():
        cycle = [middleware()]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        before = _native.REQUEST.get()
        gc.collect()
        return str(_native.REQUEST.get() is before)

    with record() as recording:
        assert call_wsgi(app, "GET /abandons") == (200, b"True")
    assert counts(recording) == {"GET /abandons": 1, "GET /users/<int:id>": 1}


@pytest.mark.parametrize("path", ["/view", "/body"])
def test_an_error_is_counted_and_has_the_same_traceback(path, flask, app):
    app.testing = True
    app.add_url_rule("/view", "view", lambda: 1 / 0)
    app.add_url_rule("/body", "body", lambda: flask.Response(1 / n for n in [0]))

    def frames():
        with pytest.raises(ZeroDivisionError) as raised:
            call_wsgi(app, f"GET {path}")
        return [(frame.filename, frame.lineno) for frame in traceback.extract_tb(raised.tb)]

    expected = frames(), inspect.signature(app)
    with record() as recording:
        assert (frames(), inspect.signature(app)) == expected
        assert not is_in_request()
    assert counts(recording) == {f"GET {path}": 1}


class Sized(list):
    pass


class ServersOwn(wsgiref.util.FileWrapper):
    pass


def test_a_server_still_knows_its_file_wrapper_and_the_length_of_a_body(flask, app):
    app.add_url_rule("/file", "file", lambda: flask.send_file(io.BytesIO(b"a"), "text/plain"))
    other = flask.Flask("other")

    def file_under(wrapper):
        return start(app, "GET /file", **{"wsgi.file_wrapper": wrapper})

    with record() as recording:
        body = file_under(wsgiref.util.FileWrapper)
        assert isinstance(body, wsgiref.util.FileWrapper)
        assert (body.filelike.read(), hasattr(body, "__len__")) == (b"a", False)
        assert is_in_request()
        body.close()
        assert body.filelike.closed
        assert type(file_under(ServersOwn)) is ServersOwn
        assert type(file_under(lambda file, size: file)) is io.BytesIO  # as uWSGI's does

        for kind in list, Sized:
            other.wsgi_app = lambda *arguments, kind=kind: kind([b"a", b"b"])
            body = start(other, "GET /")
            assert (len(body), list(body), list(body)) == (2, [b"a", b"b"], [b"a", b"b"])
        del body
        for handled in None, object():  # the second is as gunicorn's ALREADY_HANDLED
            other.wsgi_app = lambda *arguments, handled=handled: handled
            assert start(other, "GET /") is handled
    assert counts(recording) == {"GET /file": 3, "GET <unmatched>": 4}


def test_the_test_client_leaves_no_request_behind(flask, app):
    @app.route("/batch")
    def batch():
        own = _native.REQUEST.get()
        kept.append(app.test_client().get("/users/1"))
        assert _native.REQUEST.get() is own
        return "done"

    def chunks():
        yield str(is_in_request())

    app.add_url_rule("/streams", "streams", lambda: flask.Response(chunks()))
    kept = []
    with record() as recording:
        for path in "/batch", "/streams":
            kept.append(app.test_client().get(path))
            assert not is_in_request()
        assert [response.data for response in kept] == [b"1", b"done", b"True"]
        kept[-1].close()
    assert counts(recording) == {"GET /batch": 1, "GET /users/<int:id>": 1, "GET /streams": 1}


@pytest.mark.parametrize(
    "spawns",
    [
        "gevent.spawn, gevent.pool.Pool().spawn, lambda *call: gevent.spawn_raw(*call)",
        "eventlet.spawn, eventlet.spawn_n, eventlet.GreenPool().spawn",
    ],
    ids=["gevent", "eventlet"],
)
def test_a_greenlet_gets_the_request_and_none_of_the_applications_variables(spawns, tmp_path):
    library = spawns.partition(".")[0]
    source = f"""
        import contextvars, flask, warnings
        from calls import run, call_wsgi
        with warnings.catch_warnings(action="ignore"):
            import {library}{", gevent.pool" * (library == "gevent")}
        app, own = flask.Flask("test"), contextvars.ContextVar("own", default="unset")

        def child(done):
            burn_ticks(timed.recording)
            done.append([own.get(), flask.has_request_context()])

        @app.route("/spawns")
        def parent():
            own.set("set")
            for spawn in {spawns}:
                spawn(child, done := [])
                while not done:
                    {library}.sleep(0)
                facts.setdefault("seen", []).extend(done)
            return ""

        with Timed() as timed:
            call_wsgi(app, "GET /spawns")
    """
    seen = observe(tmp_path, textwrap.dedent(source))

    assert seen.facts["seen"] == [["unset", False]] * 3
    assert label_values(seen.profile.filter(function="child"), "trace endpoint") == {"GET /spawns"}
