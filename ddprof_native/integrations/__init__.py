"""What we learn from other modules, and the few hooks that we put in them. All of it is private."""

from ddprof_native import _imports
from ddprof_native.integrations import _asyncio, _futures, _gc, _threading

_ATTACH = {
    "threading": _threading.attach,
    "asyncio": _asyncio.attach,
    "concurrent.futures.thread": _futures.attach,
}


def install() -> None:
    """Attaches to each module, now or when the application imports it."""
    _gc.attach()
    for name, attach in _ATTACH.items():
        _imports.when_imported(name, attach)


def remove() -> None:
    """Takes the hooks out. It may be repeated."""
    for name, attach in _ATTACH.items():
        _imports.stop_waiting(name, attach)
    _futures.detach()
    _gc.detach()
