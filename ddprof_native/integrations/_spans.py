"""What the tracers' integrations share: making a tracer's current span the sampler's."""

from _contextvars import ContextVar

from ddprof_native import _native
from ddprof_native._native import SPAN, Span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WARNING = 2


def finish(record: Span | None, span_id: int, type: str | None, endpoint: str | None) -> None:
    """A span has ended. It has an endpoint if it was the local root of a request."""
    if record is not None:
        record.describe(type, endpoint)
        record.finish()
    if endpoint:
        _native.count_request(span_id, endpoint)


class Tracer:
    """One source of spans. The latest activation wins, whichever source it comes from."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_failed = False
        # This tracer's current span, and the one from elsewhere that it displaced.
        self._state: ContextVar[tuple[Span, Span | None] | None] = ContextVar(
            f"ddprof_native.{name}", default=None
        )

    def require(self, version: str, major: int) -> None:
        """We lean on private names, and a wrong span is worse than none."""
        if version.partition(".")[0] != str(major):
            raise RuntimeError(f"{self._name} {version} is not a version we know ({major}.x)")

    def activate(self, span: Span | None) -> None:
        """Says which span the tracer now calls current in this context."""
        current = SPAN.get()
        own, displaced = self._state.get() or (None, None)
        if own is not None and own.is_stale:
            own = None
        if span is None:
            if own is not None:
                self._state.set(None)
                if current is own:
                    SPAN.set(displaced)
            return
        if own is not None and own.span_id == span.span_id and (current is own or own is span):
            return
        self._state.set((span, displaced if current is own else current))
        SPAN.set(span)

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
