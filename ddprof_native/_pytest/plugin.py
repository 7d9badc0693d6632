"""The pytest options, marker and fixtures.

pytest loads this in every run of every project that has us installed, so the rest is imported only
when something asks for it, and until then no hook of ours wraps a test. For the same reason
it must load in any pytest, so annotations that name newer classes are quoted.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy
import pytest

if TYPE_CHECKING:
    from .._recording import Recording
    from .fake_agent import LoopbackAgent

MARKER = "ddprof_limit"
_PROFILER = "ddprof_native.profiler"

OLDEST = {"pytest": "7.0.0", "pluggy": "1.2.0"}


def pytest_addoption(parser: "pytest.Parser") -> None:
    """Each option has an ini key, and overrides it."""
    group = parser.getgroup("ddprof", "profiling with ddprof-native")
    summary = "profile each test, and list the costliest at the end"
    folder = "profile each test, and keep its pprof file in this folder"
    group.addoption("--ddprof", action="store_true", default=None, help=summary)
    group.addoption(
        "--no-ddprof", action="store_false", dest="ddprof", default=None, help="undo --ddprof"
    )
    group.addoption("--ddprof-dir", metavar="DIR", help=folder)
    parser.addini("ddprof", summary, type="bool", default=False)
    parser.addini("ddprof_dir", folder)


def pytest_configure(config: "pytest.Config") -> None:
    """Declares the marker, and acts on the options."""
    config.addinivalue_line(
        "markers",
        f"{MARKER}(cpu=None, loop_stall=None, alloc=None): fail the test if it takes more CPU, "
        "blocks an event loop for longer, or allocates more, such as cpu='200ms' or alloc='10MB'",
    )
    summarises = config.getoption("ddprof")
    if summarises is None:
        summarises = config.getini("ddprof")
    folder, base = config.getoption("ddprof_dir"), config.invocation_params.dir
    if folder is None:
        folder = config.getini("ddprof_dir")
        base = config.inipath.parent if config.inipath else base
    if (summarises or folder) and (cause := _too_old()):
        config.issue_config_time_warning(pytest.PytestWarning(f"ddprof-native: {cause}"), 2)
    elif summarises or folder:
        from .results import Results

        results = Results(config, summarises, base / Path(folder).expanduser() if folder else None)
        config.pluginmanager.register(results, "ddprof_native.results")
        _start_profiling(config, every_test=True)


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after the fixtures, as any of them may have added the marker."""
    if item.get_closest_marker(MARKER) and not item.config.pluginmanager.has_plugin(_PROFILER):
        if cause := _too_old():  # a limit that is not checked must not pass
            pytest.fail(f"{MARKER}: {cause}", pytrace=False)
        _start_profiling(item.config, every_test=False)


def _too_old() -> str | None:
    from .._integrations._versions import numbers

    for library in pytest, pluggy:
        name, found = library.__name__, library.__version__
        if (0, 0, 0) < numbers(found) < numbers(OLDEST[name]):
            return f"{name} {found} is too old to profile tests; we need {OLDEST[name]} or later"
    return None


def _start_profiling(config: "pytest.Config", *, every_test: bool) -> None:
    from .calls import CallProfiler

    config.pluginmanager.register(CallProfiler(MARKER, every_test), _PROFILER)


@pytest.fixture
def ddprof() -> "Iterator[Recording]":
    """Records the test, on every thread. `ddprof.stop()` returns the Profile."""
    from .._recording import record

    with record() as recording:
        yield recording


@pytest.fixture
def ddprof_agent() -> "Iterator[LoopbackAgent]":
    """A Datadog Agent on loopback, with `.url`, `.wait(count=1, timeout=10)` and `.uploads`.

    It parses each upload in full, and a malformed one fails the test.
    """
    from .fake_agent import LoopbackAgent

    with LoopbackAgent() as agent:
        yield agent
