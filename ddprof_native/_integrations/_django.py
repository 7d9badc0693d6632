"""Recognises the requests of Django, under WSGI and ASGI and from its test clients."""

from . import _versions
from ._requests import RESULT, hook, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach(base: "Any") -> None:
    """A match's route already has those of the include()s above it."""
    _versions.require("django")
    route = rule("ENTERS_ANY_ROUTE", RESULT, "route")
    hook(base.BaseHandler, "resolve_request", route, after=True)


def attach_wsgi(wsgi: "Any") -> None:
    """For get_wsgi_application()."""
    _versions.require("django")
    hook(wsgi.WSGIHandler, "__call__", rule("SERVES_WSGI", 1))


def attach_asgi(asgi: "Any") -> None:
    """For get_asgi_application()."""
    _versions.require("django")
    hook(asgi.ASGIHandler, "__call__", rule("SERVES_ASGI", 1))


def attach_test_client(client: "Any") -> None:
    """Its handlers are no subclasses of those two, and return the response itself."""
    _versions.require("django")
    hook(client.ClientHandler, "__call__", rule("SERVES_WHOLE", 1))
    hook(client.AsyncClientHandler, "__call__", rule("SERVES_ASGI", 1))
