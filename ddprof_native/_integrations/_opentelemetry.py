"""Follows OpenTelemetry's current span. An endpoint is the name of a local root server span."""

import sys

from .._native import Span
from . import _patches
from ._spans import Tracer, finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Attributes that we set on the SDK's spans: our Span, the local root, and whether it has ended.
_RECORD = "_ddprof_native_record"
_ROOT = "_ddprof_native_root"
_ENDED = "_ddprof_native_ended"

# Grafana offers a span's flame graph only if it has this attribute, and queries with its value.
_PROFILE_ID = "pyroscope.profile.id"

# The running recorders that send to Pyroscope. Without one, spans get no attribute.
pyroscope_recorders: set[object] = set()

_tracer = Tracer("OpenTelemetry")
_api: "Any" = None


def attach_api(trace: "Any") -> None:
    """Hooks the object that context.attach() calls, as callers have imported that function."""
    global _api
    _api = None
    version = __import__("opentelemetry.version").version.__version__
    _tracer.require(version, 1)
    context = sys.modules["opentelemetry.context"]
    if getattr(context, "_RUNTIME_CONTEXT", None) is not None:
        _api = trace
        _follow_runtime(context._RUNTIME_CONTEXT)
        _tracer.guarded(_follow_current_span)()
    elif hasattr(context, "_RUNTIME_CONTEXT_LOCK"):
        _api = trace
        _patches.replace(context, "_RUNTIME_CONTEXT_LOCK", _FirstUse(context))
    else:
        raise RuntimeError(f"OpenTelemetry {version} keeps its context in a way we do not know")


def _follow_runtime(runtime: object) -> None:
    follow_current = _tracer.guarded(_follow_current_span)
    _patches.follow(runtime, "attach", follow_current)
    _patches.follow(runtime, "detach", follow_current)


class _FirstUse:
    """Stands in for the lock under which the API before 1.25 makes its runtime, at first use.

    We must not cause that use. The application may yet set OTEL_PYTHON_CONTEXT, and we may be
    called from an import that the API makes while it holds the lock.
    """

    def __init__(self, context: "Any") -> None:
        self._context = context
        self._lock = context._RUNTIME_CONTEXT_LOCK

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        context = self._context
        try:
            if context._RUNTIME_CONTEXT is not None and context._RUNTIME_CONTEXT_LOCK is self:
                context._RUNTIME_CONTEXT_LOCK = self._lock
                _tracer.guarded(_follow_runtime)(context._RUNTIME_CONTEXT)
        finally:
            self._lock.release()


def attach_sdk(trace: "Any") -> None:
    """Only the SDK's spans know their parents, and say when they end."""
    if _api is not None:
        _patches.follow(trace.Span, "start", _tracer.guarded(_note_root))
        _patches.follow(trace.Span, "end", _tracer.guarded(_note_end))
        _patches.replace(trace.Span, "end", _with_profile_id(trace.Span.end))


def _with_profile_id(end: "Callable[..., object]") -> "Callable[..., object]":
    from functools import wraps  # the SDK has imported it

    set_profile_id = _tracer.guarded(_set_profile_id)

    @wraps(end)
    def hook(self: object, *args: object, **kwargs: object) -> object:
        if pyroscope_recorders:
            set_profile_id(self)
        return end(self, *args, **kwargs)

    return hook


def _set_profile_id(span: "Any") -> None:
    """Runs last, as only then is it known that there is room: a full span drops its oldest."""
    if not _is_root(span) or span.end_time is not None:
        return
    attributes = span._attributes
    value = f"{span.get_span_context().span_id:016x}"
    most, longest = getattr(attributes, "maxlen", None), getattr(attributes, "max_value_len", None)
    fits = (most is None or len(attributes) < most) and (longest is None or len(value) <= longest)
    if fits and _PROFILE_ID not in attributes:
        span.set_attribute(_PROFILE_ID, value)


def _note_root(span: "Any", start_time: object = None, parent_context: object = None) -> None:
    if not _is_root(span):
        setattr(span, _ROOT, _root_of(_api.get_current_span(parent_context)))


def _is_root(span: "Any") -> bool:
    return hasattr(span, "parent") and (span.parent is None or span.parent.is_remote)


def _root_of(span: "Any") -> "Any":
    return span if _is_root(span) else getattr(span, _ROOT, None)


def _endpoint_of(span: "Any") -> str | None:
    return str(span.name) if _is_root(span) and span.kind is _api.SpanKind.SERVER else None


def _record_of(span: "Any") -> Span:
    record: Span | None = getattr(span, _RECORD, None)
    if record is None or record.is_stale:
        ids, root = span.get_span_context(), _root_of(span)
        root_id = None if root is None else root.get_span_context().span_id
        root_record = None if root is None or root is span else _record_of(root)
        # A task or a job that outlives its span still works for the request, while that lasts.
        record = Span(ids.trace_id, ids.span_id, root_id, root_record, root_record)
        setattr(span, _RECORD, record)
        if span.end_time is not None:
            record.finish()
    return record


def _follow_current_span(*arguments: object, **keywords: object) -> None:
    span = _api.get_current_span()
    ids = span.get_span_context()
    if not ids.is_valid:
        _tracer.activate(None)
    elif not hasattr(span, "end_time"):  # remote, or not sampled
        _tracer.activate(_tracer.bare_span(ids.trace_id, ids.span_id))
    else:
        root = _root_of(span)
        if root is not None:  # a router may have renamed it since
            _record_of(root).describe(None, _endpoint_of(root))
        _tracer.activate(_record_of(span))


def _note_end(span: "Any", end_time: object = None) -> None:
    if not hasattr(span, _ENDED):  # end() may be called twice
        setattr(span, _ENDED, True)
        span_id = span.get_span_context().span_id
        duration_ns = int((span.end_time or 0) - (span.start_time or 0))
        finish(getattr(span, _RECORD, None), span_id, None, _endpoint_of(span), duration_ns)
