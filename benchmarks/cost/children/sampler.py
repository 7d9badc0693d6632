"""Measures ddprof-native on a workload, in this process. Profiles go to the current directory."""

import ctypes
import time
from collections.abc import Callable, Generator
from pathlib import Path

from benchmarks.harness import meter, workloads
from benchmarks.harness.subprocesses import ROOT
from ddprof_native import Profile, Profiler

_FILLING_RATE = 3000


def _floor(seconds: float) -> Generator[None, None, float]:
    library = ctypes.PyDLL(str(ROOT / "build" / "floor.so"))
    if library.floor_start(meter.RATE):
        raise OSError("the floor's thread did not start")
    yield from workloads.lasting(0.05)
    cost = yield from meter.span(library.floor_ticks, seconds)
    library.floor_stop()
    return meter.per_tick(cost)


def _wall_share(workload: workloads.Workload, elapsed: float) -> float:
    profile = Profile.load(*Path().glob("*.pprof"))
    idle = {
        "blocked": workload.threads,
        "asleep": workload.tasks,
        "greenlet_asleep": workload.greenlets,
    }
    function, members = next((each for each in idle.items() if each[1]), ("run", 1))
    return profile.filter(function=function).total("wall-time") / (1e9 * elapsed * members)


def _handlers_clock(profiler: Profiler) -> Callable[[], float]:
    """The kernel has no clock for the timers' handlers, so this is by their own measure."""
    names = Path("/proc/self/task").glob("*/comm")
    [sampler] = (int(name.parent.name) for name in names if name.read_text() == "ddprof-sampler\n")
    return lambda: profiler.stats()["sampler_cpu_ns"] / 1e9 - meter.thread_cpu(sampler)


def steady(name: str, warm_up: float, seconds: float) -> meter.Cost:
    """The floor and then the profiler, on the same workload."""
    workload = workloads.WORKLOADS[name]
    profiler = Profiler(output_prefix="profile")
    results: list[tuple[meter.Cost, float]] = []

    def plan() -> workloads.Plan:
        floor = yield from _floor(seconds * 2 / 3)
        start = time.monotonic()
        profiler.start()
        yield from workloads.lasting(warm_up)
        handlers = _handlers_clock(profiler)
        cost = yield from meter.span(lambda: profiler.stats()["ticks"], seconds, handlers)
        cost["floor"] = floor
        results.append((cost, time.monotonic() - start))
        profiler.stop()

    workloads.run(workload, plan())
    [(cost, elapsed)] = results
    cost["wall"] = _wall_share(workload, elapsed)
    return cost


def closing(name: str, ticks: int) -> dict[str, float]:
    """The CPU seconds, on all threads, and the bytes of closing a window of so many ticks."""
    # Sampling faster fills a window as a minute would, without the wait.
    profiler = Profiler(
        output_prefix="profile", rate=_FILLING_RATE, upload_interval=3600, upload_timeout=120
    )
    result = {}

    def plan() -> workloads.Plan:
        profiler.start()
        while profiler.stats()["ticks"] < ticks:
            yield
        # The ticks that go on during a flush are not part of its cost, so stop() closes it.
        start = time.process_time()
        profiler.stop()
        result["cpu"] = time.process_time() - start

    workloads.run(workloads.WORKLOADS[name], plan())
    return result | {"bytes": sum(path.stat().st_size for path in Path().glob("*.pprof"))}


def idle(seconds: float) -> dict[str, int]:
    """The size of a window in which 200 threads and 1,000 tasks were idle, as was all else."""
    profiler = Profiler(output_prefix="profile")

    def plan() -> workloads.Plan:
        with profiler:
            time.sleep(seconds)
        yield

    workloads.run(workloads.Workload("idle", threads=200, tasks=1000), plan())
    [path] = Path().glob("*.pprof")
    samples = len(Profile.load(path).samples)
    return {"ticks": profiler.stats()["ticks"], "samples": samples, "bytes": path.stat().st_size}


def windows_without_the_gil() -> int:
    """How many windows are closed, encoded and written while this thread keeps the GIL."""
    libc = ctypes.PyDLL(None)  # unlike CDLL, it does not release the GIL around a call
    with Profiler(output_prefix="profile", upload_interval=1):
        libc.usleep(1_500_000)
        released = time.time()
        return sum(path.stat().st_mtime < released - 0.02 for path in Path().glob("*.pprof"))
