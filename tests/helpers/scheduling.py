"""A pytest plugin that decides how `make test` spreads the tests over xdist's workers.

A worker takes one file at a time, so a module's fixtures are set up once. The longest files start
first. A test marked `timing` runs while no other test does, and its file comes last.
"""

import fcntl
import os
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent.parent

# The files and folders that take longest, in that order. One that started late would end alone.
LONGEST = (
    "c",
    "project/test_install.py",
    "process/test_servers.py",
    "process/test_workers.py",
    "process/test_exit.py",
    "process/test_sigterm.py",
    "reports/test_html_page.py",
    "process/test_fork.py",
    "requests/test_tracers.py",
    "sampling",
    "process",
    "tasks",
)


def pytest_xdist_auto_num_workers(config):
    """None for one file, or for `-s`, whose output workers would drop."""
    files = {argument.partition("::")[0] for argument in config.args}
    if config.option.capture == "no" or (len(files) == 1 and files.pop().endswith(".py")):
        return 0
    return len(os.sched_getaffinity(0)) + 1  # many tests mostly wait


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Runs before `-m` selects, so that the marker which it adds counts."""
    for item in items:
        if item.path.is_relative_to(TESTS / "c"):
            item.add_marker("slow")
    if hasattr(config, "workerinput"):
        with_timing = {item.path for item in items if is_timing(item)}
        items.sort(key=lambda item: (item.path in with_timing, rank(item.path), is_timing(item)))


def is_timing(item):
    return item.get_closest_marker("timing") is not None


def rank(path):
    matches = (n for n, name in enumerate(LONGEST) if path.is_relative_to(TESTS / name))
    return next(matches, len(LONGEST)), path


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Holds a lock on this file: exclusive for a `timing` test, and shared for any other."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if is_timing(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if the test forked
