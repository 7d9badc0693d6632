"""Hooks a web framework's functions, to tell where its requests begin and which route they take.

A rule names an action, and the value that it needs:

    SERVES_ASGI       the scope; the coroutine that the call returns is a request
    SERVES_WSGI       the environ; the call and the body that it returns are a request
    SERVES_WHOLE      the environ; the call alone is
    SERVES_METHOD     the HTTP method; the coroutine that the call returns is a request
    ENTERS_MOUNT      a prefix for the routes that follow
    DISPATCHES        a dict whose keys are such prefixes, of which the longest that fits applies
    ENTERS_ROUTER     anything; if no route follows, the request is unmatched
    ENTERS_ROUTE      the template, unless it is empty; the request's first route names it
    ENTERS_ANY_ROUTE  the same, where the root's template is empty
    HAS_ANSWERED      anything; what follows is not latency
    SPAWNS_GREENLET   a greenlet that has not started, which is given the request
"""

from .. import _native
from . import _patches

RESULT = -1

Rule = tuple[str, int, tuple[str | int, ...]]


def rule(action: str, start: int = 0, *steps: str | int) -> Rule:
    """The value is the argument at `start`, or the RESULT, and then an attribute or item of it."""
    return action, start, steps


def wrap(function: object, *rules: Rule, after: bool = False) -> _native.RequestHook:
    """The first rule that finds its value applies, before each call or else `after` it."""
    wrapper = _native.RequestHook(function, rules, after)
    _patches.on_removal(lambda: setattr(wrapper, "is_active", False))
    return wrapper


def hook(owner: object, name: str, *rules: Rule, after: bool = False) -> None:
    """Replaces a function of a class or a module, as wrap() says."""
    if name not in vars(owner):
        raise RuntimeError(f"cannot find {name}")
    _patches.replace(owner, name, wrap(vars(owner)[name], *rules, after=after))
