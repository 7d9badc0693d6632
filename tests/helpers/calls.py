"""Calls ASGI and WSGI applications in this process, as a server would."""

import asyncio
import io

import anyio

from ddprof_native import _native

is_in_request = _native.TaskRun.is_in_request  # one that has not ended


def run(coroutine):
    """Under asyncio.run(), the oldest AnyIO never stops its worker threads."""

    async def main():
        return await coroutine

    return anyio.run(main, backend_options={"use_uvloop": False})


def scope_of(target, kind="http"):
    method, path = target.split(" ")
    path, _, query = path.partition("?")
    return {
        "type": kind,
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": method,
        "scheme": "http",
        "path": path,
        "root_path": "",
        "query_string": query.encode(),
        "headers": [(b"host", b"test")],
        "server": ("test", 80),
    }


def channel(sent, sleep_forever=lambda: asyncio.Future()):
    """A `receive` for a request with no body, and a `send` that appends to `sent`."""
    messages = [{"type": "http.request"}]

    async def receive():
        return messages.pop() if messages else await sleep_forever()

    async def send(message):
        sent.append(message)

    return receive, send


async def call_asgi(app, target):
    """Returns the status and the body."""
    sent = []
    await app(scope_of(target), *channel(sent))
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)


def environ_of(target):
    method, path = target.split(" ")
    return {
        "REQUEST_METHOD": method,
        "SCRIPT_NAME": "",
        "PATH_INFO": path,
        "SERVER_NAME": "test",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": io.StringIO(),
        "wsgi.url_scheme": "http",
    }


def call_wsgi(app, target, **environ):
    """Returns the status and the body."""
    statuses = []
    body = app(environ_of(target) | environ, lambda status, *rest: statuses.append(status))
    try:
        content = b"".join(body)
    finally:
        if hasattr(body, "close"):
            body.close()
    return int(statuses[0][:3]), content


def counts(recording):
    return {name: endpoint.count for name, endpoint in recording.profile.endpoints().items()}
