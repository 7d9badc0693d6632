"""The package's one exception."""


class ProfilerError(RuntimeError):
    """A profiler or a recording could not start, or a call on it came at the wrong time."""

    __module__ = "ddprof_native"
