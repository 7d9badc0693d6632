"""`ddprof-native report`: turns pprof files into a report."""

import argparse

from .. import reports
from ..reports._report import Report
from . import _filters, _reading

_FORMATS = ["text", "html", "speedscope", "collapsed", "pprof"]


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Reads, filters and writes."""
    parser.usage = "%(prog)s FILE... [--format FORMAT] [--type TYPE] [-o FILE] [FILTERS]"
    parser.description = "Merges pprof files, from any profiler, into one report."
    parser.add_argument("files", nargs="+", metavar="FILE", help="or a folder, or - for stdin")
    _reading.add_options(parser, _FORMATS)
    parser.add_argument("--no-fold", action="store_true", help="show libraries' frames in the tree")
    _filters.add_options(parser)
    options = parser.parse_intermixed_args(arguments)

    with _reading.working() as progress:
        chosen = _reading.choose_format(options, _FORMATS, options.files)
        whole = _filters.rename(_reading.load(options.files, progress), options)
        sample_type = _reading.choose_type(whole.header, options.type)
        report: Report
        if chosen == "text":
            colour = _reading.wants_colour(options)
            report = reports.TextReport(
                sample_type, top=options.top, fold=not options.no_fold, colour=colour
            )
            report._unfiltered = whole
        elif chosen == "html":
            report = reports.HtmlReport(sample_type, title=_reading.title(options.files))
        else:
            report = getattr(reports, f"{chosen.title()}Report")(sample_type)
        report._take(*_filters.apply([whole], sample_type, options))
        _reading.write(report._chunks(), options.output, progress)
    return 0
