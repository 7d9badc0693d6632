"""Tells the sampler which thread collects garbage, on versions that do not record it."""

import gc

from .. import _native
from . import _patches


def attach() -> None:
    """Does not wait for an import of `gc`, as the collector runs without one."""
    if _native.NEEDS_GC_CALLBACK:
        _native.note_collection("stop", None)  # the last detach may have been in a collection
        _patches.on_removal(_detach)
        gc.callbacks.append(_native.note_collection)


def _detach() -> None:
    if _native.note_collection in gc.callbacks:
        gc.callbacks.remove(_native.note_collection)
