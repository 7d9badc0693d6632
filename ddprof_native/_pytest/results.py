"""Keeps each test's profile, and lists the costliest tests.

The figures travel on the test's report, which is all that xdist's workers send to the controller.
"""

import hashlib
import re
import shlex
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .._data import atomic_write, keys
from .._data.profile import Profile
from .._errors import ProfilerError
from ..reports._caveats import may_lack_stalls
from ..reports._terminal import Row, Section, escape_controls, lay_out, name
from ..reports._units import duration
from .blame import hottest_function
from .calls import RECORDING
from .limits import stall_durations

_ROWS = 10
_MAX_NAME_BYTES = 180


class Results:
    """A pytest plugin. Raises pytest.UsageError if the folder cannot be written."""

    def __init__(self, config: pytest.Config, summarises: bool, folder: Path | None) -> None:
        self._summarises = summarises
        self._folder = folder
        self._start = config.invocation_params.dir
        self._tests: list[dict[str, Any]] = []
        try:
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)
                atomic_write.check_writable(folder / "profile.pprof")
        except OSError as error:
            raise pytest.UsageError(f"cannot keep profiles in {folder}: {error.strerror}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: "pytest.CallInfo[None]"
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Saves the profile after teardown, when the test's mocks of files and clocks have gone."""
        report = yield
        if call.when == "teardown" and RECORDING in item.stash:
            recording = item.stash[RECORDING]
            del item.stash[RECORDING]
            try:
                result = self._save_and_measure(item.nodeid, recording.profile)
            except (OSError, ProfilerError) as error:
                result = {"error": str(error)}
            vars(report)["ddprof"] = {"test": item.nodeid, **result}
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Collects each test's figures. Under xdist, this runs in the controller."""
        if "ddprof" in vars(report):
            self._tests.append(vars(report)["ddprof"])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Says nothing if no test ran."""
        if not self._tests:
            return
        tests = [test for test in self._tests if "error" not in test]
        tests.sort(key=lambda test: -test["cpu"])
        terminalreporter.section("ddprof-native")
        if self._summarises and tests:
            terminalreporter.write(_costliest(tests))
        lines = self._describe_files(tests) if tests else []
        if failed := [test for test in self._tests if "error" in test]:
            first = failed[0]
            lines.append(f"Profiles lost: {len(failed)}. For {first['test']}: {first['error']}")
        for line in lines:
            terminalreporter.write_line(escape_controls(line))

    def _save_and_measure(self, test: str, profile: Profile) -> dict[str, object]:
        if self._folder is not None:
            profile.save(self._folder / file_name(test))
        samples = profile._table()
        return {
            "cpu": profile.total(keys.CPU_TIME),
            "elapsed": samples.header.duration_ns,
            "stall": max(stall_durations(samples).values(), default=0),
            "may_lack_stalls": may_lack_stalls(samples),
            "function": hottest_function(samples),
        }

    def _describe_files(self, tests: list[dict[str, Any]]) -> list[str]:
        if self._folder is None:
            return ["To keep each test's profile, add --ddprof-dir DIR"]
        folder = self._folder
        if folder.is_relative_to(self._start):
            folder = folder.relative_to(self._start)
        costliest = shlex.quote(str(folder / file_name(tests[0]["test"])))
        return [
            f"Wrote a profile for each test to {folder}. To explore the costliest:",
            f"  ddprof-native report {costliest} --format html -o profile.html",
        ]


def file_name(test: str) -> str:
    """A file name that is readable, the same in every run, and unique to the test."""
    readable = test.replace(".py::", "::", 1).replace("::", "-").replace("/", ".")
    safe = re.sub(r"[^\w.-]+", "_", readable).strip("_.-")
    safe = safe.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    if safe != readable:
        safe += "-" + hashlib.sha256(test.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{safe}.pprof"


def _costliest(tests: list[dict[str, Any]]) -> str:
    rows = []
    for test in tests[:_ROWS]:
        stall = (
            duration(test["stall"]) if test["stall"] else "?" if test["may_lack_stalls"] else "-"
        )
        function = f"  ({name(test['function'])})" if test["function"] else ""
        figures = [duration(test["cpu"]), duration(test["elapsed"]), stall]
        rows.append(Row(figures, escape_controls(test["test"]) + function))
    total = duration(sum(test["cpu"] for test in tests))
    title = f"Costliest tests, of {len(tests):,} that used {total} of CPU"
    headings = ["CPU", "elapsed", "loop stall", "test  (hottest function)"]
    return lay_out([Section(title, headings, rows)], colour=False)
