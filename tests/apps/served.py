"""A WSGI application whose requests end only when the test lets them.

A request burns CPU, makes a file that starts with its pid in $MEETING, and waits for the file `go`.
"""

import os
import time
from pathlib import Path

from support import burn_until_sampled

MEETING = Path(os.environ["MEETING"])


def in_child():
    burn_until_sampled()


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
