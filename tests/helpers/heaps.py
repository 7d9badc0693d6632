"""What the tests of memory share: CPython's allocators by hand, and sums that should be near."""

import ctypes
from pathlib import Path

import pytest

from ddprof_native import Profile

KIB, MIB = 1 << 10, 1 << 20
SIZE = 32 * MIB  # never touched, and so large that it is always sampled
DOMAINS = ("PyMem_Raw", "PyMem_", "PyObject_")


class Domain:
    """One of DOMAINS. The raw one may be called `without_gil`."""

    def __init__(self, prefix, without_gil=False):
        library = (ctypes.CDLL if without_gil else ctypes.PyDLL)(None)
        size, pointer = ctypes.c_size_t, ctypes.c_void_p
        for name, result, *arguments in (
            ("Malloc", pointer, size),
            ("Calloc", pointer, size, size),
            ("Realloc", pointer, pointer, size),
            ("Free", None, pointer),
        ):
            function = ctypes.PYFUNCTYPE if not without_gil else ctypes.CFUNCTYPE
            setattr(self, name.lower(), function(result, *arguments)((prefix + name, library)))


def allocated(profile, function=None):
    return _of(profile, function).total("alloc-space")


def alive(profile, function=None):
    return _of(profile, function).total("heap-space")


def _of(profile, function):
    return profile.filter(function=function.__qualname__) if function else profile


def the_block(profile):
    [block] = [s for s in profile.samples if s.values["alloc-space"] >= SIZE]
    return block


def near(truth):
    """Five standard errors, for a total that rests on 2,500 samples."""
    return pytest.approx(truth, rel=0.1)


def windows(folder):
    """The files of one process, in order."""
    paths = sorted(Path(folder).glob("*.pprof"), key=lambda path: int(path.suffixes[-2][1:]))
    return [Profile.load(path) for path in paths]
