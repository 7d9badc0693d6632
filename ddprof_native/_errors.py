"""The package's one exception."""


class ProfilerError(RuntimeError):
    """A profiler or a recording could not start, or was used out of turn."""

    __module__ = "ddprof_native"
