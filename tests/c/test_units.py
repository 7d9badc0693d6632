"""Runs each tests/c/test_*.c under ASan and UBSan, and under TSan if it can have a race."""

import re

import pytest
from sanitized import build_unit, files_of, fixed_layout, text_of
from support import ROOT, run


def may_be_concurrent(unit):
    """TSan has nothing to check in one thread that handles no signal, and is slow to find that."""
    calls = re.compile(r"\b(pthread_create|thrd_create|sigaction|signal)\(")
    return any(calls.search(text_of(path)) for path in files_of(unit))


UNITS = sorted(ROOT.glob("tests/c/test_*.c"))
RUNS = [(unit, "asan") for unit in UNITS] + [(u, "tsan") for u in UNITS if may_be_concurrent(u)]


@pytest.mark.parametrize(
    ("unit", "sanitizer"), RUNS, ids=lambda value: getattr(value, "stem", None)
)
def test_c_unit(unit, sanitizer, tmp_path):
    run(*fixed_layout(), build_unit(unit, sanitizer), cwd=tmp_path)
