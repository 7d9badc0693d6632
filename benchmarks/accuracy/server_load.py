"""Runs a service of testbed/servers under load, and adds up what its views say they took."""

import contextlib
import json
import random
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import http_load, subprocesses
from testbed.servers import Server

# As in production, most connections are idle at any moment, and the server has CPU to spare.
CLIENTS = 200
REQUESTS_A_SECOND = 120

Truth = Counter[tuple[str, str]]  # nanoseconds, by view and by `wall` or `cpu`


def _port(process: "subprocess.Popen[str]") -> int:
    assert process.stderr
    said = ""
    for line in process.stderr:
        if match := re.search(r"(?:running on|Listening at:) http://127\.0\.0\.1:(\d+)", line):
            return int(match[1])
        said += line
    raise subprocesses.Failed(f"the server did not start: {said[-200:]!r}")


def _ask(connection: http_load.Connection, view: str) -> Truth:
    connection.send(f"/{view}")
    answer = json.loads(connection.receive())
    return Counter({(view, clock): round(1e9 * seconds) for clock, seconds in answer.items()})


def _client(port: int, views: Sequence[str], end: float) -> Truth:
    truth = Truth()
    with contextlib.closing(http_load.Connection(port)) as connection:
        while time.monotonic() + (pause := random.expovariate(REQUESTS_A_SECOND / CLIENTS)) < end:
            time.sleep(pause)
            truth += _ask(connection, random.choice(views))
    return truth


def _load(port: int, views: Sequence[str], seconds: float) -> Truth:
    # gunicorn listens before its worker is ready. These also give every view some truth.
    with contextlib.closing(http_load.Connection(port)) as connection:
        first = sum((_ask(connection, view) for view in views), Truth())
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as clients:
        return sum(clients.map(lambda _: _client(port, views, end), range(CLIENTS)), first)


def run(python: Sequence[object], server: Server, env: Mapping[str, str], seconds: float) -> Truth:
    """Returns once the server has ended, and so has written its profiles. Raises Failed."""
    command = [*python, *server.arguments]
    with subprocesses.started(*command, env=env, stderr=subprocess.PIPE) as process:
        try:
            truth = _load(_port(process), list(server.views), seconds)
        except OSError as error:
            raise subprocesses.Failed(f"a request failed: {error}") from None
        finally:
            process.terminate()  # a kill would leave gunicorn's worker behind
        # uvicorn raises the signal again when it has shut down.
        subprocesses.output(process, "the server", statuses=(0, -signal.SIGTERM))
    return truth
