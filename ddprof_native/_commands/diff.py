"""`ddprof-native diff`: compares two profiles."""

import argparse
import re
import sys
from fractions import Fraction

from .._data.table import Table
from ..reports import _diff
from ..reports._html import report
from ..reports._units import amount, title_of
from . import _filters, _reading

_FORMATS = ["text", "html"]
_GREW = 1


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Writes the comparison, and then judges it."""
    parser.usage = (
        "%(prog)s BASE NEW [--format FORMAT] [--type TYPE] [--fail-above PERCENT] [-o FILE] "
        "[FILTERS]"
    )
    parser.description = "Shows what changed between two profiles."
    parser.add_argument("base", metavar="BASE", help="a pprof file, or a folder of them")
    parser.add_argument("new", metavar="NEW", help="likewise")
    _reading.add_options(parser, _FORMATS)
    parser.add_argument(
        "--fail-above",
        type=_percentage,
        metavar="PERCENT",
        help="exit 1 if the total grows by more than this",
    )
    _filters.add_options(parser)
    options = parser.parse_args(arguments)

    with _reading.working() as progress:
        paths = [options.base, options.new]
        chosen = _reading.choose_format(options, _FORMATS, paths)
        tables = [_filters.rename(_reading.load([path], progress), options) for path in paths]
        sample_type = _common_type(tables, paths, options.type)
        base, new = _filters.apply(tables, sample_type, options)
        if chosen == "html":
            title = " → ".join(_reading.title([path]) for path in paths)
            chunks = report.render_diff(base, new, sample_type, title=title)
        else:
            colour = _reading.wants_colour(options)
            chunks = _diff.render(base, new, sample_type, top=options.top, colour=colour)
        _reading.write(chunks, options.output, progress)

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
    """With as many decimals as it takes to be seen above the limit."""
    percent = Fraction(100 * (after - before), abs(before) or 1)
    decimals = next((each for each in range(1, 10) if round(percent, each) > limit), 10)
    return _diff.growth(before, after, decimals)


def _percentage(text: str) -> Fraction:
    """Exact, so that growth of just the limit passes."""
    number = re.fullmatch(r"\s*([-+]?(?:\d{1,18}\.?\d{0,18}|\.\d{1,18}))\s*%?\s*", text)
    if not number:
        raise argparse.ArgumentTypeError(f"must be a percentage such as 10 or 2.5%, not {text!r}")
    return Fraction(number[1])


def _common_type(tables: list[Table], paths: list[str], typed: str | None) -> str:
    base, new = (table.header for table in tables)
    path = paths[0]
    try:
        name = _reading.choose_type(base, typed)
        path = paths[1]
        unit = new.units[new.choose_type(name)]
        if unit != base.units[name]:
            raise ValueError(f"has {name!r} in {unit!r}, not in {base.units[name]!r} as the base")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return name
