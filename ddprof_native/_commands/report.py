"""`ddprof-native report`: turns pprof files into a report."""

import argparse

from .. import reports
from ..reports._report import Report
from . import filters, report_io

_FORMATS = ["text", "html", "speedscope", "collapsed", "pprof"]


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Reads the files, filters their samples and writes the report."""
    parser.usage = "%(prog)s FILE... [--format FORMAT] [--type TYPE] [-o FILE] [FILTERS]"
    parser.description = "Merges pprof files, from any profiler, into one report."
    parser.add_argument("files", nargs="+", metavar="FILE", help="or a folder, or - for stdin")
    report_io.add_options(parser, _FORMATS)
    parser.add_argument("--no-fold", action="store_true", help="show libraries' frames in the tree")
    filters.add_options(parser)
    options = parser.parse_intermixed_args(arguments)

    with report_io.progress_and_errors() as progress:
        chosen = report_io.choose_format(options, _FORMATS, options.files)
        whole = filters.rename(report_io.load(options.files, progress), options)
        sample_type = report_io.choose_type(whole.header, options.type)
        report: Report
        if chosen == "text":
            colour = report_io.wants_colour(options)
            report = reports.TextReport(
                sample_type, top=options.top, fold=not options.no_fold, colour=colour
            )
            report._unfiltered = whole
        elif chosen == "html":
            report = reports.HtmlReport(sample_type, title=report_io.title(options.files))
        else:
            report = getattr(reports, f"{chosen.title()}Report")(sample_type)
        report._take(*filters.apply([whole], sample_type, options))
        report_io.write(report._chunks(), options.output, progress)
    return 0
