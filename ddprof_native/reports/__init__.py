"""The built-in reports. Each is a Collector: replay a Profile into it, then call `export(path)`."""

TYPE_CHECKING = False

__all__ = ["CollapsedReport", "HtmlReport", "PprofReport", "SpeedscopeReport", "TextReport"]

if TYPE_CHECKING:
    from ._collapsed import CollapsedReport
    from ._html.report import HtmlReport
    from ._pprof import PprofReport
    from ._speedscope import SpeedscopeReport
    from ._text.report import TextReport
else:
    # Imported on first use, as the commands and the pytest plugin need only a few helpers.
    _MODULES = {
        "CollapsedReport": "_collapsed",
        "HtmlReport": "_html.report",
        "PprofReport": "_pprof",
        "SpeedscopeReport": "_speedscope",
        "TextReport": "_text.report",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_MODULES[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
