"""Runs race_workloads.py in a real interpreter, on an extension built with ThreadSanitizer.

The interpreter is not instrumented. TSan still sees the GIL, which is made of pthread calls.
"""

import os
import platform
import signal
import sys
import sysconfig
from pathlib import Path

import pytest
from sanitized import CC, build_tsan_extension, fixed_layout
from support import ROOT, function_names, run
from timers import count_signals

from ddprof_native import Profile, _native

pytestmark = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="TSan cannot see the locks of a free-threaded interpreter that was built without it",
)

WORKLOADS = Path(__file__).with_name("race_workloads.py")
SUPPRESSIONS = Path(__file__).with_name("tsan.supp")
ALLOCATORS = {"allocate_with_the_gil", "allocate_without_the_gil"}


@pytest.fixture(scope="module")
def runtime():
    """TSan's library, which must be loaded before the interpreter starts."""
    for name in (f"libclang_rt.tsan-{platform.machine()}.so", "libclang_rt.tsan.so", "libtsan.so"):
        path = Path(run(*CC, f"-print-file-name={name}").stdout.strip())
        if path.is_absolute():
            return path.resolve()
    pytest.fail("the compiler has no shared library for ThreadSanitizer")


@pytest.fixture(scope="module")
def extension():
    path = build_tsan_extension()
    assert b"__tsan_write8" in path.read_bytes()
    return path


@pytest.fixture(scope="module")
def import_path(extension, tmp_path_factory):
    """A folder with links to the package's files, but with the instrumented extension."""
    package = tmp_path_factory.mktemp("tsan") / "ddprof_native"
    package.mkdir()
    for path in (ROOT / package.name).iterdir():
        if path.suffix != ".so":
            (package / path.name).symlink_to(path)
    (package / "_native.so").symlink_to(extension)
    return package.parent


@pytest.fixture
def race_free(runtime, extension, import_path, tmp_path):
    """Runs a workload, fails on any report, and returns the files that it wrote."""

    def run_workload(name, status=0):
        command = ["env", f"LD_PRELOAD={runtime}", sys.executable, WORKLOADS, name]
        options = f"atexit_sleep_ms=0 suppressions='{SUPPRESSIONS}'"
        env = {"PYTHONPATH": import_path, "TSAN_OPTIONS": options}
        result = run(*fixed_layout(), *command, env=env, cwd=tmp_path, status=None)
        # The status is not enough, as TSan cannot change that of a process that a signal ends.
        if "ThreadSanitizer" in result.stderr:
            pytest.fail(result.stderr, pytrace=False)
        assert result.returncode == status, result.stderr
        assert os.path.realpath(extension) in result.stdout
        assert str(runtime) in result.stdout
        return sorted(tmp_path.glob("*.pprof"))

    return run_workload


def allocating_functions(*files):
    """A sample of an allocation has passed through a hook, the queue and the sampling thread."""
    profile = Profile.load(*files)
    profile.samples = [sample for sample in profile.samples if sample.values.get("alloc-space")]
    return function_names(profile)


def test_allocations_pool_jobs_and_flushes(race_free):
    files = race_free("steady")
    assert len(files) >= 5
    assert allocating_functions(*files) >= ALLOCATORS
    jobs = Profile.load(*files).filter(function="job")
    assert any({"request", "origin task id"} <= sample.labels.keys() for sample in jobs.samples)
    assert Profile.load(*files).total("wall-samples") >= 80


def test_overlapping_starts_and_stops(race_free):
    files = race_free("starts_and_stops")
    assert len(files) >= 4
    assert allocating_functions(*files) >= ALLOCATORS


def test_cpu_timers_that_fire_stop_and_give_way(race_free):
    if obstacle := _native.find_timer_obstacle():
        pytest.skip(obstacle)
    profile = Profile.load(*race_free("cpu_timers"))
    assert count_signals(profile.filter(function="compute_with_the_gil")) >= 5
    assert count_signals(profile.filter(function="compute_without_the_gil")) >= 5


def test_forks_and_the_children(race_free):
    files = race_free("forks_alone")
    pids = {path.name.split(".")[1] for path in files}
    assert len(pids) == 3
    for pid in pids:
        assert allocating_functions(*(p for p in files if f".{pid}." in p.name)) >= ALLOCATORS


def test_forks_among_threads(race_free):
    files = race_free("forks_among_threads")
    assert len(files) >= 6
    assert allocating_functions(*files) >= ALLOCATORS


def test_clients_of_the_control_socket(race_free):
    assert len(race_free("clients")) >= 4


@pytest.mark.parametrize(
    ("workload", "status"), [("sigterm", -signal.SIGTERM), ("python_exit", 0), ("c_exit", 0)]
)
def test_the_end_of_the_process(race_free, workload, status):
    assert "final_work" in allocating_functions(*race_free(workload, status))
