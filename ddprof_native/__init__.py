"""An always-on sampling profiler for CPython.

`Profiler` samples a service and uploads its profiles. `record()` samples a block of code into a
`Profile`, which can also be loaded from a file. `labels()` and `set_trace_context()` attach labels
and span ids to samples.
"""

# This runs at the start of every profiled process, so each name is imported on first use: the
# application must not find modules loaded that it did not ask for, `typing` among them.
TYPE_CHECKING = False

_MODULE_OF = {
    "Collector": "_data.model",
    "Frame": "_data.model",
    "Profile": "_data.profile",
    "Profiler": "_runtime.profiler",
    "ProfilerError": "_errors",
    "Sample": "_data.model",
    "clear_trace_context": "_native",
    "labels": "_native",
    "record": "_recording",
    "set_trace_context": "_native",
}

if TYPE_CHECKING:
    from ._data.model import Collector as Collector
    from ._data.model import Frame as Frame
    from ._data.model import Sample as Sample
    from ._data.profile import Profile as Profile
    from ._errors import ProfilerError as ProfilerError
    from ._native import clear_trace_context as clear_trace_context
    from ._native import labels as labels
    from ._native import set_trace_context as set_trace_context
    from ._recording import record as record
    from ._runtime.profiler import Profiler as Profiler

    __version__: str
else:
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from ._version import VERSION

            return VERSION
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = __import__(f"{__name__}.{_MODULE_OF[name]}", fromlist=[name])
        globals()[name] = value = getattr(module, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
