"""One application for WSGI and ASGI servers, whose requests end only when the test lets them.

A request burns CPU, makes a file that starts with its pid in $MEETING, and waits for the file `go`.
"""

import os
import time
from pathlib import Path

from fastapi import FastAPI
from support import burn

MEETING = Path(os.environ["MEETING"])


def in_child():
    burn()


def serve():
    in_child()
    (MEETING / f"{os.getpid()}.{time.monotonic_ns()}").touch()
    while not (MEETING / "go").exists():
        time.sleep(0.01)
    return "done"


def wsgi(environ, start_response):
    body = serve().encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


asgi = FastAPI()


@asgi.get("/")
async def index():
    return serve()  # it holds up the loop, so that the next request goes to another worker
