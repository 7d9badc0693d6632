"""A loopback server that every profiler is pointed at, so that none contacts anything else."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True)
class Sink:
    """The variables that point a child at the server, and the bodies that it has received."""

    env: dict[str, str]
    bodies: list[bytes]


@contextlib.contextmanager
def listening() -> Iterator[Sink]:
    """Accepts any upload, for the length of the block."""
    bodies: list[bytes] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self._reply(HTTPStatus.OK)

        def do_GET(self) -> None:
            self._reply(HTTPStatus.NOT_FOUND)

        def _reply(self, status: int) -> None:
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        socket.socket(type=socket.SOCK_DGRAM) as metrics,
    ):
        metrics.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.server_port}"
        env = {
            "SINK_URL": url,
            "DD_TRACE_AGENT_URL": url,
            "DD_DOGSTATSD_URL": f"udp://127.0.0.1:{metrics.getsockname()[1]}",
            "DD_TRACE_ENABLED": "false",
            "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
            "DD_REMOTE_CONFIGURATION_ENABLED": "false",
            "DD_CRASHTRACKING_ENABLED": "false",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield Sink(env, bodies)
        finally:
            server.shutdown()
