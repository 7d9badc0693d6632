"""Compares OTLP requests with the pprof file of their window, and makes windows that need many."""

from collections import Counter

from exported import be_sampled
from receivers import outcomes
from support import TIMEOUT, wait_until

from ddprof_native import Profile, Profiler

TIME_TYPES = {
    "cpu": ("cpu-time", "nanoseconds"),
    "samples": ("cpu-samples", "count"),
    "wall": ("wall-time", "nanoseconds"),
    "wall_samples": ("wall-samples", "count"),
}
MEMORY_TYPES = {
    "alloc_space": ("alloc-space", "bytes"),
    "alloc_objects": ("alloc-samples", "count"),
    "inuse_space": ("heap-space", "bytes"),
    "inuse_objects": ("heap-live-samples", "count"),
}
LOCK_TYPES = {
    "lock_wait": ("lock-acquire-wait", "nanoseconds"),
    "lock_hold": ("lock-release-hold", "nanoseconds"),
}
EXCEPTION_TYPES = {"exceptions": ("exception-samples", "count")}
ATTRIBUTES = {
    "thread id": "thread.id",
    "thread name": "thread.name",
    "thread native id": "python.thread.native_id",
    "thread state": "python.thread.state",
    "task id": "python.task.id",
    "task name": "python.task.name",
    "origin task id": "python.origin_task.id",
    "origin task name": "python.origin_task.name",
    "lock name": "python.lock.name",
    "exception type": "exception.type",
    "tenant": "tenant",
}


def link_of(sample):
    if "span id" not in sample.labels:
        return None
    return sample.labels["trace id"], f"{sample.labels['span id'] % 2**64:016x}"


def assert_same_values(name, exports, pprof):
    """For every stack, set of labels and span. The file's columns count from 0, or are 0."""
    column, unit = (TIME_TYPES | MEMORY_TYPES | LOCK_TYPES | EXCEPTION_TYPES)[name]
    expected, found, unsampled = Counter(), Counter(), set()
    for s in pprof.samples:
        stack = tuple((f.name, f.file, f.first_line, f.line, f.column) for f in s.frames)
        key = (stack, *map(s.labels.get, ATTRIBUTES), link_of(s))
        expected[key] += s.values[column]
        if name == "samples" and s.values["cpu-time"] >= 10**8 and not s.values[column]:
            unsampled.add(key)  # it is given samples, which has a test of its own
    for export in exports:
        assert export.profiles[name].unit == unit
        for s in export.profiles[name].samples:
            stack = tuple(
                (f.name, f.file, f.first_line, f.line, max(f.column - 1, 0)) for f in s.frames
            )
            found[stack, *map(s.attributes.get, ATTRIBUTES.values()), s.link] += s.value
    assert expected.total() == pprof.total(column) > 0
    for key in unsampled:
        del expected[key], found[key]
    assert found == +expected


def many_functions(stacks, depth, module="generated"):
    """A workload that allocates under so many stacks, which have no function in common."""
    source = "def call(rest): return rest.pop()(rest) if rest else bytes(100_000)"
    exec(source, namespace := {"__name__": module})
    template = namespace["call"]

    def function(name):
        code = template.__code__.replace(co_name=name, co_qualname=name)
        return type(template)(code, namespace)

    chains = [[function(f"f{n}_{level}") for level in range(depth)] for n in range(stacks)]

    def work(profiler):
        for n, chain in enumerate(chains):
            chain[0](chain[1:])
            if n % 200 == 0:
                be_sampled(profiler, ticks=2)  # so that the queue of events has room

    return work


def one_flush(endpoint, folder, *works, **settings):
    """Sends one window to a file too, and waits out its retries. Gives outcomes and the profile."""
    settings = {"rate": 1000, "max_overhead": 0, "upload_timeout": TIMEOUT} | settings
    settings = {"memory": True, "memory_interval": "16KiB", "upload_interval": "30m"} | settings
    profiler = Profiler(otlp_endpoint=endpoint, output_prefix=folder / "same", **settings)
    profiler.start()
    try:
        kept = [work(profiler) for work in works]
        profiler.flush()
        del kept
        wait_until(lambda: sum(outcomes(profiler)) == 2)
    finally:
        profiler.stop(flush=False)
    [path] = folder.glob("same.*.pprof")
    return outcomes(profiler), Profile.load(path)
