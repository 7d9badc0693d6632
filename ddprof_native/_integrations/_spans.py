"""What the tracers' integrations share: making a tracer's current span the sampler's."""

from .. import _native
from .._native import SPAN, Span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextvars import ContextVar
    from typing import Any

    # The span that a tracer calls current, and the one from elsewhere that it displaced.
    Layer = tuple[Span | None, Span | None]

_WARNING = 2
_MAX_LAYERS = 8


def finish(record: Span | None, span_id: int, type: str | None, endpoint: str | None) -> None:
    """A span has ended. It has an endpoint if it was the local root of a request."""
    if record is not None:
        record.describe(type, endpoint)
        record.finish()
    if endpoint:
        _native.count_request(span_id, endpoint)


def _is_same(known: Span | None, span: Span | None) -> bool:
    if known is None or span is None:
        return known is span
    return known.span_id == span.span_id and not known.is_stale


class Tracer:
    """One source of spans. The latest activation wins, whichever source it comes from."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_failed = False
        # The type comes from an instance because its module is not built in on every version.
        self._layers: ContextVar[tuple[Layer, ...]] = type(SPAN)(  # type: ignore[call-overload]
            f"ddprof_native.{name}", default=((None, None),)
        )

    def require(self, version: str, major: int) -> None:
        """We lean on private names, and a wrong span is worse than none."""
        if version.partition(".")[0] != str(major):
            raise RuntimeError(f"{self._name} {version} is not a version we know ({major}.x)")

    def activate(self, span: Span | None) -> None:
        """Says which span the tracer now calls current in this context.

        Sources may nest within each other. A layer is added each time this one displaces another,
        so that going back uncovers that other span, and only for as long as its own block lasts.
        """
        current, layers = SPAN.get(), self._layers.get()
        own, displaced = layers[-1]
        if own is span or (current is own and _is_same(own, span)):
            return
        if current is not (own or displaced):
            layers, shown = (*layers[1 - _MAX_LAYERS :], (span, current)), span or current
        elif len(layers) > 1 and _is_same(layers[-2][0], span):
            layers, shown = layers[:-1], displaced
        else:
            layers, shown = (*layers[:-1], (span, displaced)), span or displaced
        self._layers.set(layers)
        SPAN.set(shown)

    def bare_span(self, trace_id: int, span_id: int) -> Span:
        """A span of which the tracer has only the ids here, though a job may have carried more."""
        carried = SPAN.get()
        if carried is not None and carried.span_id == span_id and not carried.is_stale:
            return carried
        return Span(trace_id, span_id, None, None, None)

    def guarded(self, observer: "Callable[..., None]") -> "Callable[..., None]":
        """The observer runs inside the tracer's calls, so its errors must stop with us."""

        def call(*args: "Any", **kwargs: "Any") -> None:
            try:
                observer(*args, **kwargs)
            except Exception as error:
                if not self._has_failed:
                    self._has_failed = True
                    _native.log(_WARNING, f"a span of {self._name} could not be read: {error!r}")

        return call
