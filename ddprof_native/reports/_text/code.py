"""The text report's sections that break a total down by function, line and label."""

import heapq
from collections import Counter
from collections.abc import Iterator

from ..._data.table import Table
from .. import _frames, _labels, _terminal
from .._paths import Numbering, Path
from .._terminal import Row, Section
from .._units import amount, share


def hottest(
    title: str, what: str, numbering: Numbering, sums: dict[Path, int], unit: str, top: int
) -> Section:
    """A table of the frames with the largest self values."""
    own = numbering.self_values(sums)
    whole = sum(own)
    largest = heapq.nlargest(top, range(len(own)), key=lambda n: abs(own[n]))
    total = numbering.totals(sums, set(largest))
    rows = []
    for number in largest:
        if own[number]:
            frame = numbering.frames[number]
            figures = [amount(own[number], unit), share(own[number], whole)]
            figures += [amount(total[number], unit), share(total[number], whole)]
            rows.append(Row(figures, _terminal.name(frame.name), _frames.place(frame)))
    return Section(title, ["self", "", "total", "", what], rows)


def by_label(table: Table, titles: dict[str, str], top: int) -> Iterator[Section]:
    """Tables by endpoint and by the application's labels, with a column per type in `titles`."""
    columns = map(table.by_labels, titles)
    used = [labels for labels, *row in zip(table.label_sets, *columns, strict=True) if any(row)]
    for key in _labels.grouping_keys(used, next(iter(titles))):
        sums = {name: _labels.sums_by_value(table, name, key) for name in titles}
        first, ranked = next(iter(sums.values())), _ranked(list(sums.values()))
        largest = sorted(ranked[:top], key=lambda value: -abs(first[value]))
        groups = [(_terminal.name(value), [value]) for value in largest]
        if ranked[top:]:
            groups.append((f"({len(ranked) - top:,} more)", ranked[top:]))
        if any(each[""] for each in sums.values()):
            groups.append(("(none)", [""]))
        rows = []
        for text, values in groups:
            figures = []
            for name, each in sums.items():
                part = sum(each[value] for value in values)
                figures += [amount(part, table.header.units[name]), share(part, each.total())]
            rows.append(Row(figures, text))
        headings = [heading for title in titles.values() for heading in (title, "")]
        yield Section(f"By {_terminal.name(key)}", [*headings, _terminal.name(key)], rows)


def _ranked(columns: list[Counter[str]]) -> list[str]:
    """Sorts label values by their largest share in any column, as a leak may use no CPU."""
    best: dict[str, float] = {}
    for sums in columns:
        whole = sums.total() or 1
        for value, part in sums.items():
            best[value] = max(best.get(value, 0), abs(part / whole))
    return sorted(filter(None, best), key=lambda value: -best[value])
