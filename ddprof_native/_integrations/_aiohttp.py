"""Recognises the requests of aiohttp's server."""

import sys

from . import _versions
from ._requests import hook, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESOURCE = (0, "_route", "_resource")


def attach(web: "Any") -> None:
    """A resource already has its sub-applications' prefixes. A match is frozen once it is final."""
    _versions.require("aiohttp")
    hook(
        sys.modules["aiohttp.web_urldispatcher"].UrlMappingMatchInfo,
        "freeze",
        rule("ENTERS_ROUTE", *_RESOURCE, "_path"),
        rule("ENTERS_ROUTE", *_RESOURCE, "_formatter"),
        rule("ENTERS_MOUNT", *_RESOURCE, "_prefix"),
        rule("ENTERS_ROUTE", *_RESOURCE, "canonical"),  # gives any of those, but is Python
    )
    # A WebSocket's handler lasts as long as its connection. Only the handshake is latency.
    hook(web.WebSocketResponse, "_post_start", rule("HAS_ANSWERED"))
    hook(web.RequestHandler, "_handle_request", rule("SERVES_METHOD", 1, "_method"))
