"""Tells the sampler which thread collects garbage, where the interpreter does not."""

import gc

from ddprof_native import _native


def attach() -> None:
    if _native.NEEDS_GC_CALLBACK and _native.note_collection not in gc.callbacks:
        _native.note_collection("stop", None)  # we may have left in mid-collection
        gc.callbacks.append(_native.note_collection)


def detach() -> None:
    if _native.note_collection in gc.callbacks:
        gc.callbacks.remove(_native.note_collection)
