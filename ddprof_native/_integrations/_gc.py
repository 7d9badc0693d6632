"""Tells the sampler which thread collects garbage, where the interpreter does not."""

import gc

from .. import _native
from . import _patches


def attach() -> None:
    """The collector is at work whether or not the application imports its module."""
    if _native.NEEDS_GC_CALLBACK:
        _native.note_collection("stop", None)  # we may have left in mid-collection
        _patches.on_removal(_detach)
        gc.callbacks.append(_native.note_collection)


def _detach() -> None:
    if _native.note_collection in gc.callbacks:
        gc.callbacks.remove(_native.note_collection)
