"""Shows the sampler greenlets, the hubs that schedule them, and the coroutines that drive them."""

import sys

from .. import _native
from . import _versions
from ._examples import learn, role
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@once_per_module
def attach(module: "Any") -> None:
    """Suspends a greenlet of our own as an example. Raises RuntimeError if it cannot be read."""
    _versions.require("greenlet")
    main = current = module.getcurrent()
    while main.parent is not None:
        main = main.parent

    def suspend() -> None:
        _native.SPAN.set(None)  # which gives it a context
        current.switch()

    # With the main greenlet for a parent, two of its fields would have the same value.
    example = module.greenlet(suspend, parent=module.greenlet())
    tracer = module.settrace(None)
    try:
        example.switch()
        fields = {"frame": example.gr_frame, "context": example.gr_context}
        greenlets = {"greenlet": example, "parent": example.parent}
        thread = {"main": main, "current": current, "get_current": module.getcurrent}
        learn("greenlet", fields | greenlets | thread)
    finally:
        example.parent = current
        example.switch()
        module.settrace(tracer)


def _can_read(package: str) -> bool:
    """Raises if the package is too old. An old greenlet beneath it has had its own message."""
    _versions.require(package)
    return not _versions.is_too_old("greenlet")


@once_per_module
def attach_gevent(hub_module: "Any") -> None:
    """A hub of gevent's is known by its class."""
    if not _can_read("gevent"):
        return
    hub = sys.modules["gevent._hub_local"].get_hub_if_exists()
    waits = [hub_module.Waiter, sys.modules["gevent.timeout"].Timeout]
    learn("hubs", {"hub_type": hub_module.Hub, "hub": hub, "waits": waits})


@once_per_module
def attach_eventlet(hub_module: "Any") -> None:
    """One of eventlet's is a plain greenlet, known by the function that makes it."""
    if not _can_read("eventlet"):
        return
    base = hub_module.BaseHub
    functions = [*role("MAKES_HUB", base.__init__), *role("MAKES_HUB", base.ensure_greenlet)]
    hub = getattr(getattr(sys.modules["eventlet.hubs"], "_threadlocal", None), "hub", None)
    waits = [hub_module.FdListener, hub_module.timer.Timer]
    hubs = {"hub_type": None, "hub": hub and hub.greenlet}
    learn("hubs", hubs | {"functions": functions, "waits": waits})


@once_per_module
def attach_eventlet_queue(module: "Any") -> None:
    """A wait for a queue makes neither a timer nor a listener."""
    if _can_read("eventlet"):
        learn("waits", {"waits": [module.Waiter]})


@once_per_module
def attach_sqlalchemy(module: "Any") -> None:
    """Its async API runs the synchronous one in a greenlet."""
    _versions.require("sqlalchemy")
    spawn = getattr(module, "greenlet_spawn", None)
    learn("library", {"functions": role("DRIVES_GREENLET", spawn, "context")})
