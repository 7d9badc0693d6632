"""A stand-in for the Datadog Agent, behind the `ddprof_agent` fixture."""

import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

from .upload import Upload, parse_upload

_PATH = "/profiling/v1/input"


class LoopbackAgent:
    """Receives profiles at `url` and keeps them in `uploads`, for the length of a `with` block."""

    def __init__(self) -> None:
        self.uploads: list[Upload] = []
        self._errors: list[str] = []
        self._changed = threading.Condition()
        self._server, self.url = self._listen()
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.02,), name="ddprof_agent", daemon=True
        )

    def wait(self, count: int = 1, timeout: float = 10) -> list[Upload]:
        """Returns the uploads so far, once there are at least `count`.

        Raises TimeoutError after `timeout` seconds, and AssertionError for a malformed upload.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._errors or len(self.uploads) >= count, timeout)
            self._raise_errors()
            if len(self.uploads) < count:
                raise TimeoutError(f"{len(self.uploads)} of {count} uploads came in {timeout:g} s")
            return list(self.uploads)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()  # waits for the requests that are being parsed
        self._raise_errors()

    def _listen(self) -> tuple[socketserver.BaseServer, str]:
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._handle)
        return server, f"http://127.0.0.1:{server.server_address[1]}"

    def _raise_errors(self) -> None:
        errors, self._errors = self._errors, []
        if errors:
            raise AssertionError(f"the Agent got a malformed upload: {'; '.join(errors)}")

    def _handle(self, *connection: Any) -> BaseHTTPRequestHandler:
        return _Handler(self, *connection)

    def _accept(self, upload: Upload) -> int:
        with self._changed:
            self.uploads.append(upload)
            self._changed.notify_all()
        return HTTPStatus.OK

    def _add_error(self, error: str) -> None:
        with self._changed:
            self._errors.append(error)
            self._changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 10  # so that a client that has hung cannot hang the fixture's teardown too

    def __init__(self, agent: LoopbackAgent, *connection: Any) -> None:
        self._agent = agent
        try:
            super().__init__(*connection)
        except ConnectionError:
            pass  # a profiler that stops without a flush hangs up at any point

    def do_POST(self) -> None:
        self.close_connection = True
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED, "the request has no Content-Length")
            return
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionAbortedError
        if self.path != _PATH:
            self.send_error(HTTPStatus.NOT_FOUND, f"the path is {self.path!r}, not {_PATH!r}")
            return
        try:
            upload = parse_upload(self.headers, body)
        except ValueError as error:
            self.send_error(HTTPStatus.BAD_REQUEST, str(error))
        else:
            self._reply(self._agent._accept(upload))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """The base class comes here too, for a request that is not even an HTTP POST."""
        self._agent._add_error(message or HTTPStatus(code).phrase)
        self._reply(code)

    def _reply(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.send_header("Connection", "close")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the test's stderr clean."""
