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
    if "RequestContext" in contexts:
        context, request = contexts["RequestContext"], "request"
    else:  # from 3.2 on
        context, request = contexts["AppContext"], "_request"
    hook(context, "match_request", rule("ENTERS_ROUTE", 0, request, "url_rule", "rule"), after=True)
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
