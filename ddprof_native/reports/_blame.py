"""Picks from a request's stack the line to blame, and the library call that explains it."""

from collections.abc import Sequence
from itertools import filterfalse

from .._data import keys
from .._data.model import Frame, Stack
from . import _frames

# A library's function is written `library.qualname`.
# The application's frames above one of these are middleware, which every request passes through.
_DISPATCHERS = {
    "starlette.ExceptionMiddleware.__call__",
    "starlette.Router.app",
    "starlette.Route.handle",
    "django.BaseHandler._get_response",
    "django.BaseHandler._get_response_async",
    "flask.Flask.wsgi_app",
    "aiohttp.Application._handle",
    "celery.build_tracer.<locals>.trace_task",
}
# Those above one of these only started the server, the loop or the worker.
_ENTRIES = {
    "asyncio.BaseEventLoop.run_forever",
    "asyncio.Runner.run",
    "trio.run",
    "uvicorn.RequestResponseCycle.run_asgi",
    "concurrent._process_worker",
    "multiprocessing.worker",
    "socketserver.BaseRequestHandler.__init__",
    "gunicorn.Arbiter.spawn_worker",
}
# How things wait, which says nothing of what for.
_PLUMBING = {
    *("asyncio", "anyio", "trio", "asgiref", "gevent", "eventlet", "greenlet", "uvloop"),
    *("threading", "queue", "concurrent", "multiprocessing", "selectors", "contextlib"),
    *("socket", "ssl"),
}
_PLUMBING_FILES = ("/starlette/concurrency.py", "/fastapi/concurrency.py", "/sqlalchemy/util/")

_POOL = "a connection from the pool"
_AWAITED = {
    "sqlalchemy.QueuePool._do_get": _POOL,
    "asyncpg.Pool._acquire": _POOL,
    "asyncpg.Pool._acquire.<locals>._acquire_impl": _POOL,
    "urllib3.HTTPConnectionPool._get_conn": _POOL,
    "redis.BlockingConnectionPool.get_connection": _POOL,
}
_STAGES = {
    "fastapi.serialize_response": "the response model",
    "fastapi.solve_dependencies": "parameters and dependencies",
    "fastapi.run_endpoint_function": "the endpoint's function",
    "starlette.JSONResponse.render": "the response's JSON",
    "flask.Flask.make_response": "the response's body",
    "django.SimpleTemplateResponse.render": "the response's body",
    "starlette.BaseHTTPMiddleware.__call__.<locals>.call_next.<locals>.send_no_error": (
        "the hand-over to middleware"
    ),
    "starlette.Request.body": "the request's body",
}


def qualified(frame: Frame) -> str:
    """Such as `asyncio.sleep`. It starts with a dot for the application's own function."""
    return f"{_frames.library_of(frame)}.{frame.name}"


def is_plumbing(frame: Frame) -> bool:
    """Whether it is part of the means by which threads and tasks wait."""
    is_in_file = any(part in frame.file for part in _PLUMBING_FILES)
    return is_in_file or _frames.library_of(frame) in _PLUMBING


def awaited_in(call: Frame | None) -> str:
    """In plain words, what a wait in this library function is for. Mostly empty."""
    return _AWAITED.get(qualified(call), "") if call else ""


def stage_of(line: Frame | None) -> str:
    """In plain words, what a framework's function works on. Mostly empty."""
    return _STAGES.get(qualified(line), "") if line else ""


def blame(stack: Stack) -> tuple[Frame | None, Frame | None]:
    """The application's innermost line, and the most telling library function beneath it.

    Where the request has no line of the application's, a library's function stands in for it.
    """
    below: list[Frame] = []  # leaf first
    has_left_the_request = False
    for frame in reversed(stack):
        if frame.name in (keys.EXECUTOR, keys.PROCESS_POOL):
            has_left_the_request = False  # the submitter's frames come next
        elif has_left_the_request or _frames.is_marker(frame) or _is_generated(frame):
            continue
        elif _frames.is_own(frame):
            return _frames.line_of(frame), _call(stack, below)
        elif qualified(frame) in _ENTRIES:
            has_left_the_request = True
        else:
            below.append(frame)
            if qualified(frame) in _DISPATCHERS:
                break
    stand_in = next(filter(stage_of, reversed(below)), None) or _telling(below or stack[-1:])
    line, call = stand_in and _frames.function_of(stand_in), _call(stack, below)
    return line, None if call == line else call


def stage_at(stack: Stack) -> Frame | None:
    """The framework's function that is to blame, rather than the middleware above it."""
    line, _ = blame(stack)
    return line if stage_of(line) else None


def _is_generated(frame: Frame) -> bool:
    """Such as a dataclass's `__init__`, which has no line to look at. The program of -c has."""
    return frame.file == "<string>" and frame.module != "__main__"


def _call(stack: Stack, below: list[Frame]) -> Frame | None:
    if stack and stack[-1].name == keys.GC:
        return stack[-1]
    telling = _telling(below)
    return telling and _frames.function_of(telling)


def _telling(below: Sequence[Frame]) -> Frame | None:
    """The innermost that says what the work is, or else the one that was called first."""
    return next(filterfalse(is_plumbing, below), below[-1] if below else None)
