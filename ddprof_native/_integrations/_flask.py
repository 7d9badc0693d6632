"""Recognises the requests of Flask, and the mounts of Werkzeug's dispatcher."""

import sys

from .. import _native
from . import _patches, _versions
from ._requests import hook, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach(app: "Any") -> None:
    """A rule already has its blueprints' prefixes."""
    _versions.require("flask")
    contexts = vars(sys.modules["flask.ctx"])
    context = contexts.get("RequestContext", contexts["AppContext"])  # one class from 3.2 on
    routes = (rule("ENTERS_ROUTE", 0, name, "url_rule", "rule") for name in ("_request", "request"))
    hook(context, "match_request", *routes, after=True)
    hook(app.Flask, "__call__", rule("SERVES_WSGI", 1))


def attach_dispatcher(module: "Any") -> None:
    """The request begins here, or the prefix would have nowhere to go."""
    hook(module.DispatcherMiddleware, "__call__", rule("DISPATCHES", 0, "mounts"))
    hook(module.DispatcherMiddleware, "__call__", rule("SERVES_WSGI", 1))


def attach_test_client(test: "Any") -> None:
    """Unlike a server, this client returns with the body unread, and may never close it."""
    if hasattr(test, "TestResponse"):  # a Werkzeug without it is under a Flask that is too old
        _patches.follow(test.TestResponse, "__init__", _set_body_aside)


def _set_body_aside(response: "Any", *arguments: object, **keywords: object) -> None:
    _native.set_body_aside("Content-Length" in response.headers)
