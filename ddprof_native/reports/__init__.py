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
    # On first use: the commands and the pytest plugin need a few helpers, not every report.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = f"{__name__}._{name.removesuffix('Report').lower()}"
        home += ".report" if name in ("HtmlReport", "TextReport") else ""
        return getattr(__import__(home, fromlist=[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
