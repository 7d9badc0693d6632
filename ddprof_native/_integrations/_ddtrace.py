"""Follows ddtrace's active span, from the places where its own profiler does."""

import sys

from .. import _native
from .._native import SPAN, Span
from . import _patches, _versions
from ._spans import Tracer, finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_RECORD = "ddprof_native.record"  # a key in a span's local items, which ddtrace never sends
_ENDED = "ddprof_native.ended"  # another
_NEWEST_MAJOR = 4

_tracer = Tracer("ddtrace")
_ddtrace: "Any" = None  # the module, or None while we are not attached


def attach(ddtrace: "Any") -> None:
    """Also adopts ddtrace's runtime id, by which Datadog links profiles to traces."""
    global _ddtrace
    _ddtrace = ddtrace
    _patches.on_removal(_detach)
    _share_runtime_id()  # which is right even where we cannot read spans
    _versions.require("ddtrace")
    version = _versions.numbers(ddtrace.__version__)
    if version[0] > _NEWEST_MAJOR:  # we use private names, and a wrong span misleads
        raise RuntimeError(f"it is not a version we know; we need {_NEWEST_MAJOR}.x or earlier")

    provider = ddtrace.tracer.context_provider
    if version >= (4, 13):
        _listen("ddtrace.context_provider.activate", _on_activate)
    else:  # that event is missing, or does not say which provider it comes from
        module = sys.modules.get("ddtrace._trace.provider") or sys.modules["ddtrace.provider"]
        _patches.follow(module.BaseContextProvider, "activate", _on_activate)
    if version >= (3,):
        _listen("trace.span_finish", _on_finish)
    else:
        module = sys.modules.get("ddtrace._trace.span") or sys.modules["ddtrace.span"]
        _patches.follow(module.Span, "_finish_ns", _on_finish_call)
    _on_activate(provider, provider.active())


def _listen(event: str, listener: "Callable[..., None]") -> None:
    core = sys.modules["ddtrace.internal.core"]
    _patches.on_removal(lambda: core.reset_listeners(event, listener))
    core.on(event, listener)


def _share_runtime_id() -> None:
    """A forked child gets a new id, so we ask to be told."""
    runtime = sys.modules["ddtrace.internal.runtime"]

    def adopt() -> None:
        _on_runtime_id(runtime.get_runtime_id())

    if hasattr(runtime, "on_runtime_id_change"):
        runtime.on_runtime_id_change(_on_runtime_id)
    else:  # its hooks run in order, and the one that makes the new id is there already
        runtime.forksafe.register(adopt)
        _patches.on_removal(lambda: runtime.forksafe.unregister(adopt))
    adopt()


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
        if span.duration_ns is not None:
            record.finish()
    return record


@_tracer.guarded
def _on_activate(provider: "Any", active: "Any") -> None:
    if provider is not _ddtrace.tracer.context_provider:  # LLM Observability has one of its own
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
    finish(
        span._get_ctx_item(_RECORD), span.span_id, span.span_type, endpoint, span.duration_ns or 0
    )


@_tracer.guarded
def _on_finish_call(span: "Any", *arguments: object, **keywords: object) -> None:
    if not span._get_ctx_item(_ENDED):  # finish() may be called twice
        span._set_ctx_item(_ENDED, True)
        _on_finish(span)


@_tracer.guarded
def _on_runtime_id(runtime_id: str) -> None:
    if _ddtrace is not None:
        _native.set_runtime_id(runtime_id)
