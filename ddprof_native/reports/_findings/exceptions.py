"""Raised exceptions, by type and by the application's line."""

from ..._data import keys
from ..._data.model import Labels
from ..._data.table import Table
from .. import _terminal
from .._units import counted, share
from .model import Entry, Finding, is_ours
from .sites import main_ones, sites_by, total_of

_LINES = 3


def exceptions(table: Table, most: int) -> Finding | None:
    """Of up to `most` types. A rare type is listed too, as it may be the one that matters."""
    if keys.EXCEPTION_SAMPLES not in table.values or not is_ours(table):
        return None
    types = sites_by(table, keys.EXCEPTION_SAMPLES, keys.EXCEPTION_TYPE)
    if not types:
        return None
    totals = list(map(total_of, types.values()))
    entries = []
    for name, sites in list(types.items())[:most]:
        labels: Labels = {keys.EXCEPTION_TYPE: name} if name else {}
        total, text = total_of(sites), _terminal.name(name) or "(unknown type)"
        entries.append(
            Entry(f"{total:,}", "", text, "", keys.EXCEPTION_SAMPLES, labels, is_part=False)
        )
        count = main_ones([site.total for site in sites], _LINES)
        lines = [(site.total, site.name, site.detail(with_plumbing=True)) for site in sites[:count]]
        if (rest := sites[count:]) and 100 * total_of(rest) >= total:
            lines.append((total_of(rest), counted(len(rest), "other place"), ""))
        entries += (
            Entry(
                f"{part:,}",
                share(part, total),
                f"in {where}",
                detail,
                keys.EXCEPTION_SAMPLES,
                labels,
            )
            for part, where, detail in lines
        )
    notes = []
    if others := totals[most:]:
        notes.append(f"({counted(len(others), 'more type')}, with {sum(others):,})")
    return Finding(f"Exceptions: about {sum(totals):,} raised", entries, notes)
