"""Gives a request to the greenlets that it spawns, which inherit no context."""

import sys

from . import _patches
from ._requests import RESULT, hook, rule, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach_gevent(gevent: "Any") -> None:
    """Its Greenlet is compiled, and cannot be patched, but has callbacks for this."""
    callback = wrap(id, rule("SPAWNS_GREENLET"))
    _patches.on_removal(lambda: gevent.Greenlet.remove_spawn_callback(callback))
    gevent.Greenlet.add_spawn_callback(callback)
    hook(gevent, "spawn_raw", rule("SPAWNS_GREENLET", RESULT), after=True)


def attach_eventlet(eventlet: object) -> None:
    """All its ways to spawn go through one of these two."""
    threads = sys.modules["eventlet.greenthread"]
    hook(threads.GreenThread, "__init__", rule("SPAWNS_GREENLET"), after=True)
    hook(threads, "_spawn_n", rule("SPAWNS_GREENLET", RESULT, 1), after=True)
