"""Publishes a tracer's current span to the sampler. The tracers' integrations share this."""

from .. import _log, _native
from .._native import SPAN, Span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextvars import ContextVar
    from typing import Any

    # A tracer's current span, and the span from another source that it displaced.
    Layer = tuple[Span | None, Span | None]

_MAX_LAYERS = 8


def finish(
    record: Span | None, span_id: int, type: str | None, endpoint: str | None, duration_ns: int
) -> None:
    """Records that a span has ended. Only the local root of a request has an `endpoint`."""
    if record is not None:
        record.describe(type, endpoint)
        record.finish()
    if endpoint:
        _native.count_request(record, span_id, endpoint, duration_ns)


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
        """Rejects other major versions: we use private names, and a wrong span misleads."""
        if version.partition(".")[0] != str(major):
            raise RuntimeError(f"{self._name} {version} is not a version we know ({major}.x)")

    def activate(self, span: Span | None) -> None:
        """Records the tracer's new current span in this context.

        Spans of different sources may nest. Each time this source displaces another's span, it adds
        a layer. Returning to the layer below restores that span, until its own block ends.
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
        """A Span from ids alone. If a pool job carried the full Span here, that one is reused."""
        carried = SPAN.get()
        if carried is not None and carried.span_id == span_id and not carried.is_stale:
            return carried
        return Span(trace_id, span_id, None, None, None)

    def guarded(self, observer: "Callable[..., None]") -> "Callable[..., None]":
        """Catches the observer's errors, as it runs inside the tracer's calls. Logs the first."""

        def call(*args: "Any", **kwargs: "Any") -> None:
            try:
                observer(*args, **kwargs)
            except Exception as error:
                if not self._has_failed:
                    self._has_failed = True
                    _log.once(_log.WARNING, f"a span of {self._name} could not be read: {error!r}")

        return call
