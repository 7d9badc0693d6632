"""Recognises the requests of Starlette, and of FastAPI, which is built on it."""

import sys

from . import _versions
from ._requests import hook, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach(applications: "Any") -> None:
    """A route's handle() is called once it has been chosen, also for a wrong method."""
    _versions.require("starlette")
    routing, background = sys.modules["starlette.routing"], sys.modules["starlette.background"]
    hook(routing.Router, "__call__", rule("ENTERS_ROUTER"))
    hook(routing.Route, "handle", rule("ENTERS_ROUTE", 0, "path"))
    hook(routing.Mount, "handle", rule("ENTERS_MOUNT", 0, "path"))
    hook(background.BackgroundTask, "__call__", rule("HAS_ANSWERED"))
    hook(background.BackgroundTasks, "__call__", rule("HAS_ANSWERED"))
    hook(applications.Starlette, "__call__", rule("SERVES_ASGI", 1))


def attach_fastapi(routing: "Any") -> None:
    """Older versions copy an included router's routes. Newer ones put the prefix in the scope."""
    if key := getattr(routing, "_FASTAPI_EFFECTIVE_ROUTE_CONTEXT_KEY", None):
        included = (1, routing._FASTAPI_SCOPE_KEY, key)
        hook(routing.APIRoute, "handle", rule("ENTERS_ROUTE", *included, "path"))
        if frontend := getattr(routing, "_FrontendRoute", None):  # the later hook applies first
            hook(frontend, "handle", rule("ENTERS_MOUNT", 0, "path"))
            hook(frontend, "handle", rule("ENTERS_MOUNT", *included, "frontend_prefix"))
