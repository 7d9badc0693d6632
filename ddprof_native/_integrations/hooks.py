"""Installs and removes the hooks of all the integrations."""

from .. import _native
from . import (
    _aiohttp,
    _anyio,
    _asgiref,
    _asyncio,
    _celery,
    _ddtrace,
    _ddtrace_profiler,
    _django,
    _flask,
    _gc,
    _greenlet,
    _imports,
    _opentelemetry,
    _patches,
    _pools,
    _spawns,
    _starlette,
    _threading,
    _trio,
)

pyroscope_recorders = _opentelemetry.pyroscope_recorders
forget_forker = _pools.forget_forker

_ATTACH = {
    "_posixsubprocess": _native.hook_builtins,
    "_signal": _native.hook_builtins,
    "_curses": _native.hook_builtins,
    "threading": _threading.attach,
    "asyncio": _asyncio.attach,
    "concurrent.futures.thread": _pools.attach_futures,
    "concurrent.futures.process": _pools.attach_process_futures,
    "multiprocessing.pool": _pools.attach_multiprocessing,
    "nest_asyncio": _asyncio.attach_nested,
    "anyio._backends._asyncio": _anyio.attach,
    "asgiref.sync": _asgiref.attach,
    "trio": _trio.attach,
    "greenlet": _greenlet.attach,
    "gevent.hub": _greenlet.attach_gevent,
    "eventlet.hubs.hub": _greenlet.attach_eventlet,
    "eventlet.queue": _greenlet.attach_eventlet_queue,
    "sqlalchemy.util.concurrency": _greenlet.attach_sqlalchemy,
    "sqlalchemy.util._concurrency_py3k": _greenlet.attach_sqlalchemy,  # before 2.1
    "opentelemetry.trace": _opentelemetry.attach_api,
    "opentelemetry.sdk.trace": _opentelemetry.attach_sdk,
    "ddtrace": _ddtrace.attach,
    "ddtrace.profiling.scheduler": _ddtrace_profiler.attach,
}

# These only with the setting `requests`. No module can be in both tables.
_ATTACH_FOR_REQUESTS = {
    "starlette.applications": _starlette.attach,
    "fastapi.routing": _starlette.attach_fastapi,
    "django.core.handlers.base": _django.attach,
    "django.core.handlers.wsgi": _django.attach_wsgi,
    "django.core.handlers.asgi": _django.attach_asgi,
    "django.test.client": _django.attach_test_client,
    "flask.app": _flask.attach,
    "werkzeug.middleware.dispatcher": _flask.attach_dispatcher,
    "werkzeug.test": _flask.attach_test_client,
    "celery.signals": _celery.attach,
    "aiohttp.web": _aiohttp.attach,
    "gevent": _spawns.attach_gevent,
    "eventlet": _spawns.attach_eventlet,
}
_request_patches: "_patches.Undo" = []


def install() -> None:
    """Attaches to each module, now or when the application imports it."""
    remove()
    _gc.attach()
    for name, attach in _ATTACH.items():
        _imports.when_imported(name, attach)


def recognise_requests(is_wanted: bool) -> None:
    """Adds or removes the frameworks' hooks, and leaves the others as they are."""
    for name in _ATTACH_FOR_REQUESTS:
        _imports.forget(name)
    _patches.undo_all(_request_patches)
    if is_wanted:
        for name, attach in _ATTACH_FOR_REQUESTS.items():
            _imports.when_imported(name, _patches.apart(_request_patches, attach))


def remove() -> None:
    """Removes the hooks. Safe to repeat."""
    _imports.stop_waiting()
    _patches.undo_all(_request_patches)
    _patches.undo_all()
    _native.retire_spans()
