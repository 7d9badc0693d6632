"""`ddprof-native diff`: compares two profiles."""

import argparse
import re
import sys
from fractions import Fraction

from .._data.table import Table
from ..reports import _diff
from ..reports._html import report
from ..reports._units import amount, title_of
from . import filters, report_io

_FORMATS = ["text", "html"]
_GREW = 1


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Writes the comparison, and then applies --fail-above."""
    parser.usage = (
        "%(prog)s BASE NEW [--format FORMAT] [--type TYPE] [--fail-above PERCENT] [-o FILE] "
        "[FILTERS]"
    )
    parser.description = "Shows what changed between two profiles."
    parser.add_argument("base", metavar="BASE", help="a pprof file, or a folder of them")
    parser.add_argument("new", metavar="NEW", help="likewise")
    report_io.add_options(parser, _FORMATS)
    parser.add_argument(
        "--fail-above",
        type=_percentage,
        metavar="PERCENT",
        help="exit 1 if the total grows by more than this",
    )
    filters.add_options(parser)
    options = parser.parse_args(arguments)

    with report_io.progress_and_errors() as progress:
        paths = [options.base, options.new]
        chosen = report_io.choose_format(options, _FORMATS, paths)
        tables = [filters.rename(report_io.load([path], progress), options) for path in paths]
        sample_type = _common_type(tables, paths, options.type)
        base, new = filters.apply(tables, sample_type, options)
        if chosen == "html":
            title = " → ".join(report_io.title([path]) for path in paths)
            chunks = report.render_diff(base, new, sample_type, title=title)
        else:
            colour = report_io.wants_colour(options)
            chunks = _diff.render(base, new, sample_type, top=options.top, colour=colour)
        report_io.write(chunks, options.output, progress)

    before, after = _diff.totals(base, new, sample_type)
    if options.fail_above is None or (after - before) * 100 <= options.fail_above * abs(before):
        return 0
    unit = base.header.units[sample_type]
    growth = _growth_past(options.fail_above, before, after)
    print(
        f"ddprof-native: {title_of(sample_type)} went from {amount(before, unit)} to "
        f"{amount(after, unit)} ({growth}), above the limit of "
        f"{float(options.fail_above):+g}%",
        file=sys.stderr,
    )
    return _GREW


def _growth_past(limit: Fraction, before: int, after: int) -> str:
    """Formats the growth with enough decimals to show that it is above the limit."""
    percent = Fraction(100 * (after - before), abs(before) or 1)
    decimals = next((each for each in range(1, 10) if round(percent, each) > limit), 10)
    return _diff.growth(before, after, decimals)


def _percentage(text: str) -> Fraction:
    """Parses to a Fraction, so that growth of exactly the limit passes."""
    number = re.fullmatch(r"\s*([-+]?(?:\d{1,18}\.?\d{0,18}|\.\d{1,18}))\s*%?\s*", text)
    if not number:
        raise argparse.ArgumentTypeError(f"must be a percentage such as 10 or 2.5%, not {text!r}")
    return Fraction(number[1])


def _common_type(tables: list[Table], paths: list[str], typed: str | None) -> str:
    base, new = (table.header for table in tables)
    path = paths[0]
    try:
        name = report_io.choose_type(base, typed)
        path = paths[1]
        unit = new.units[new.choose_type(name)]
        if unit != base.units[name]:
            raise ValueError(f"has {name!r} in {unit!r}, not in {base.units[name]!r} as the base")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return name
