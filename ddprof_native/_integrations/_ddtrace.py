"""Follows ddtrace's active span, through the events that its own profiler listens to."""

import sys

from .. import _native
from .._native import SPAN, Span
from . import _patches
from ._spans import Tracer, finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_RECORD = "ddprof_native.record"  # a key in a span's local items, which ddtrace never sends

_tracer = Tracer("ddtrace")
_ddtrace: "Any" = None  # the module, or None while we are not attached


def attach(ddtrace: "Any") -> None:
    """Also adopts ddtrace's runtime id, by which Datadog links profiles to traces."""
    global _ddtrace
    _tracer.require(ddtrace.__version__, 4)
    core, runtime = sys.modules["ddtrace.internal.core"], sys.modules["ddtrace.internal.runtime"]
    _ddtrace = ddtrace
    _patches.on_removal(_detach)

    def listen(event: str, listener: "Callable[..., None]") -> None:
        _patches.on_removal(lambda: core.reset_listeners(event, listener))
        core.on(event, listener)

    listen("ddtrace.context_provider.activate", _on_activate)
    listen("trace.span_finish", _on_finish)
    runtime.on_runtime_id_change(_on_runtime_id)  # as a forked child gets a new one
    _on_runtime_id(runtime.get_runtime_id())
    _on_activate(ddtrace.tracer.context_provider.active())


def _detach() -> None:
    global _ddtrace
    _ddtrace = None


def _endpoint_of(root: "Any") -> str | None:
    return str(root.resource) if root.span_type == "web" else None


def _submitters_root(span: "Any") -> Span | None:
    """ddtrace treats a pool job's first span as a local root, but it belongs to the request."""
    carried = SPAN.get()
    if carried is None or carried.is_stale or carried.span_id != span.parent_id:
        return None
    return carried.root if _endpoint_of(span) is None else None


def _record_of(span: "Any", depth: int = 0) -> Span:
    record: Span | None = span._get_ctx_item(_RECORD)
    if record is None or record.is_stale:
        root = span._local_root
        root_record = _submitters_root(span) if root is span else _record_of(root).root
        root_id = (root_record or root).span_id
        # When a span finishes, ddtrace makes its parent current. We follow at most 8 ancestors.
        parent = None if span._parent is None or depth == 8 else _record_of(span._parent, depth + 1)
        record = Span(span.trace_id, span.span_id, root_id, root_record, parent)
        span._set_ctx_item(_RECORD, record)
        if span.finished:
            record.finish()
    return record


@_tracer.guarded
def _on_activate(*arguments: "Any") -> None:
    *providers, active = arguments  # the provider comes first, since 4.13
    if providers and providers[0] is not _ddtrace.tracer.context_provider:
        return
    if active is None or not active.trace_id or not active.span_id:
        _tracer.activate(None)
    elif not hasattr(active, "_local_root"):  # a Context: from another service, or thread
        _tracer.activate(_tracer.bare_span(active.trace_id, active.span_id))
    else:
        root = active._local_root
        _record_of(root).describe(root.span_type, _endpoint_of(root))
        _tracer.activate(_record_of(active))


@_tracer.guarded
def _on_finish(span: "Any") -> None:
    endpoint = _endpoint_of(span) if span._local_root is span else None
    finish(span._get_ctx_item(_RECORD), span.span_id, span.span_type, endpoint)


@_tracer.guarded
def _on_runtime_id(runtime_id: str) -> None:
    if _ddtrace is not None:
        _native.set_runtime_id(runtime_id)
