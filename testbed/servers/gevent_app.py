"""A WSGI application for gunicorn's gevent worker, which patches `socket` and `time` for it."""

import json
import socket
import time
from wsgiref.types import StartResponse, WSGIEnvironment

from gevent.server import StreamServer

from testbed import handlers

_WAIT = 0.02


def _answer(connection: socket.socket, address: object) -> None:
    time.sleep(_WAIT)
    connection.sendall(b"!")


handlers.calibrate()
_backend = StreamServer(("127.0.0.1", 0), _answer)
_backend.start()


def ask_backend() -> dict[str, float]:
    """Computes before and after it waits on a socket."""
    start = time.monotonic()
    cpu = handlers.request_3ms()
    with socket.socket() as connection:
        connection.connect(_backend.address)
        connection.recv(1)
    cpu += handlers.request_3ms()
    return {"wall": time.monotonic() - start, "cpu": cpu}


def sleep_and_work() -> dict[str, float]:
    """Computes before and after it sleeps."""
    start = time.monotonic()
    cpu = handlers.request_3ms()
    time.sleep(_WAIT)
    cpu += handlers.request_3ms()
    return {"wall": time.monotonic() - start, "cpu": cpu}


def only_wait() -> dict[str, float]:
    """Sleeps while the others compute."""
    start = time.monotonic()
    time.sleep(_WAIT)
    return {"wall": time.monotonic() - start, "cpu": 0}


_VIEWS = {f"/{view.__name__}": view for view in (ask_backend, sleep_and_work, only_wait)}


def app(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    """Calls the view that the path names."""
    body = json.dumps(_VIEWS[environ["PATH_INFO"]]()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
