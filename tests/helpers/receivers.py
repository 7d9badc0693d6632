"""A loopback HTTP server that keeps what it is sent, and answers as a test tells it to."""

import contextlib
import dataclasses
import gzip
import http.server
import socket
import ssl
import struct
import threading
import time
from email.message import Message

from support import TIMEOUT, run

SETTING_OF = {"datadog": "agent_url", "otlp": "otlp_endpoint", "pyroscope": "pyroscope_url"}
OTLP_PATH = "/v1development/profiles"


def address(destination, url):
    """The keyword that sends `destination` to a server."""
    return {SETTING_OF[destination]: url + (OTLP_PATH if destination == "otlp" else "")}


def outcomes(profiler):
    return tuple(profiler.stats()[f"uploads_{kind}"] for kind in ("ok", "failed", "dropped"))


@dataclasses.dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    arrived: float

    @property
    def content(self):
        is_gzipped = self.headers["Content-Encoding"] == "gzip"
        return gzip.decompress(self.body) if is_gzipped else self.body


def status(code, body=b"", **headers):
    def reply(handler):
        handler.send_response(code)
        for name, value in {"Content-Length": len(body), **headers}.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body)

    return reply


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.rfile.close()
    handler.connection.close()


def stall(handler):
    handler.rfile.read(1)  # until the client hangs up


def endless(code):
    def reply(handler):
        handler.send_response(code)
        handler.end_headers()
        while True:
            handler.wfile.write(b"x" * 65536)

    return reply


def tunnel_to(port):
    """Plays a proxy's part after CONNECT, but always towards this loopback port."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def reply(handler):
        with socket.create_connection(("127.0.0.1", port)) as server:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            upward = threading.Thread(target=copy, args=(handler.connection, server))
            upward.start()
            copy(server, handler.connection)
            upward.join()

    return reply


class _Handler(http.server.BaseHTTPRequestHandler):
    timeout = TIMEOUT

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) == size:
            request = Request(self.command, self.path, self.headers, body, time.monotonic())
            self.server.take(request)(self)

    do_CONNECT = do_POST

    def do_GET(self):
        self.server.answer(Request(self.command, self.path, self.headers, b"", time.monotonic()))(
            self
        )

    def log_message(self, *arguments):
        pass


class Receiver(http.server.ThreadingHTTPServer):
    """Gives `replies` in turn, and then `otherwise`. A GET has `answers`, and then 404."""

    daemon_threads = False

    def __init__(self, *replies, otherwise=None, tls=None, answers=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.queries = []
        self.connections = 0
        self._tls = tls
        self._replies = iter(replies)
        self._answers = iter(answers)
        self._otherwise = otherwise or status(200)
        self._changed = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, connection, client):
        self.connections += 1
        with contextlib.suppress(OSError):  # a client may hang up at any point
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection:
                super().finish_request(connection, client)

    def take(self, request):
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
            return next(self._replies, self._otherwise)

    def answer(self, query):
        self.queries.append(query)
        return next(self._answers, status(404))

    def wait(self, count=1):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.requests) >= count, TIMEOUT)
            return list(self.requests)


class Identity:
    """A key and a self-signed certificate, which is thus its own authority."""

    def __init__(self, folder, names="IP:127.0.0.1,DNS:localhost,DNS:receiver.invalid"):
        self.key, self.certificate = folder / "key.pem", folder / "certificate.pem"
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()  # noqa: SIM905
        subject = ["-subj", f"/CN={folder.name}", "-addext", f"subjectAltName={names}"]
        run("openssl", "req", *options, *subject, "-keyout", self.key, "-out", self.certificate)

    def server(self, clients=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        if clients:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(clients.certificate)
        return context
