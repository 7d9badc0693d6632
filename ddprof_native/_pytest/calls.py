"""Records the call phase of a test, and checks it against its limits."""

from collections.abc import Generator
from typing import NoReturn

import pytest

from .._errors import ProfilerError
from .._recording import Recording, record
from .limits import Limits

RECORDING = pytest.StashKey[Recording]()


class CallProfiler:
    """A pytest plugin that profiles the tests that have `marker`, or every test."""

    def __init__(self, marker: str, every_test: bool) -> None:
        self._marker = marker
        self._every_test = every_test

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        """The innermost wrapper, so that other plugins' work is not charged to the test."""
        __tracebackhide__ = True
        limits = self._limits_of(item)
        if not limits and not self._every_test:
            return (yield)
        recording = record(**limits.sampling())
        if error := _start(recording):
            if limits:
                self._fail(error)
            item.warn(pytest.PytestWarning(f"ddprof-native: {error}"))
            return (yield)
        try:
            result = yield
        finally:
            recording.__exit__()
            if self._every_test:
                item.stash[RECORDING] = recording
        if limits and (violations := limits.violations(recording.profile)):
            self._fail(*violations)
        for doubt in limits.doubts(recording.profile) if limits else ():
            item.warn(pytest.PytestWarning(f"{self._marker}: {doubt}"))
        return result

    def _limits_of(self, item: pytest.Item) -> Limits:
        try:
            return Limits.read(list(item.iter_markers(self._marker)))
        except (TypeError, ValueError) as error:
            cause = str(error)
        return self._fail(cause)  # outside `except`, or pytest would show the error twice

    def _fail(self, *causes: str) -> NoReturn:
        text = "\n".join(f"{self._marker}: {cause}" for cause in causes)
        pytest.fail(text.rstrip(), pytrace=False)


def _start(recording: Recording) -> str | None:
    try:
        recording.__enter__()
    except ProfilerError as error:
        return str(error)
    return None
