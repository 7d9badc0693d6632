"""Services on real servers, whose views time themselves. They need the group `programs`.

`GET /<view>` answers with JSON: `wall`, the seconds from the view's first line to its last, and
`cpu`, the seconds that it spent in its handler of handlers.py. A handler never awaits or switches,
so the thread's clock is true for it, as it would not be for a whole view.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    """How to run a service. It writes its loopback URL to stderr, and ends on SIGTERM."""

    arguments: tuple[str, ...]  # of `python`, in a folder that it may write to
    views: dict[str, str | None]  # each view's function, and its handler's if it computes


# uvloop is uvicorn's own first choice. On asyncio's loop, which uvicorn makes with no call of
# set_event_loop(), ddtrace sees no task at all.
_UVICORN = "--host 127.0.0.1 --port 0 --loop uvloop --timeout-keep-alive 600 --no-access-log"
_GUNICORN = "--bind 127.0.0.1:0 --worker-class gevent --keep-alive 600 --no-control-socket"

SERVERS = {
    "fastapi": Server(
        ("-m", "uvicorn", *_UVICORN.split(), f"{__name__}.fastapi_app:app"),
        {"load_rows": "request_1ms", "count_rows": "request_3ms", "only_wait": None},
    ),
    "gevent": Server(
        ("-m", "gunicorn", *_GUNICORN.split(), f"{__name__}.gevent_app:app"),
        {"ask_backend": "request_3ms", "sleep_and_work": "request_3ms", "only_wait": None},
    ),
}
