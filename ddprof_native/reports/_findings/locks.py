"""Lock contention: for each lock, the lines that waited and those that held it meanwhile."""

from collections.abc import Iterator

from ..._data import keys
from ..._data.model import Labels
from ..._data.table import Table
from .. import _terminal
from .._units import counted, duration, share
from .model import Entry, Finding, is_ours
from .sites import Site, is_mostly_awaiting, main_ones, sites_by, total_of

_LINES = 3
_NOT_A_LINE = {
    keys.UNKNOWN_HOLDER: ("held by an unknown holder", "as after a bare acquire()"),
    keys.LOCK_HANDOVER: ("passing to its next owner", ""),
}


def contention(table: Table, whole: Table, most: int) -> Finding | None:
    """Of up to `most` locks. The holders come from `whole`, as a filter may drop them."""
    if keys.LOCK_WAIT not in table.values or not is_ours(whole):
        return None
    waits = sites_by(table, keys.LOCK_WAIT, keys.LOCK_NAME)
    if not waits:
        return None
    holds = sites_by(whole, keys.LOCK_HOLD, keys.LOCK_NAME)
    totals = list(map(total_of, waits.values()))
    count = main_ones(totals, most)
    entries = []
    for name, sites in list(waits.items())[:count]:
        total, labels = total_of(sites), _labels_of(name)
        entries.append(
            Entry(
                duration(total),
                "",
                _terminal.name(name) or "(unnamed)",
                sample_type=keys.LOCK_WAIT,
                labels=labels,
                is_awaiting=is_mostly_awaiting(sites),
                is_part=False,
            )
        )
        entries += _lines("waited", keys.LOCK_WAIT, labels, sites)
        entries += _lines("held", keys.LOCK_HOLD, labels, holds.get(name, []))
    notes = []
    if rest := totals[count:]:
        notes.append(f"({counted(len(rest), 'more lock')}, with {duration(sum(rest))})")
    if holds and sum(whole.column(keys.LOCK_WAIT)) > sum(totals):
        notes.append("The holders are those of all waits, whatever the filters keep.")
    return Finding(f"Lock contention: {duration(sum(totals))} of waiting", entries, notes)


def _labels_of(name: str) -> Labels:
    return {keys.LOCK_NAME: name} if name else {}


def _lines(verb: str, sample_type: str, labels: Labels, sites: list[Site]) -> Iterator[Entry]:
    def entry(part: list[Site], text: str, detail: str = "") -> Entry:
        total = total_of(part)
        figures = duration(total), share(total, total_of(sites))
        return Entry(*figures, text, detail, sample_type, labels, is_mostly_awaiting(part))

    count = main_ones([site.total for site in sites], _LINES)
    for site in sites[:count]:
        if site.line.name in _NOT_A_LINE:
            yield entry([site], *_NOT_A_LINE[site.line.name])
        else:
            # That a waiter is in `acquire` says nothing, but what a holder waits in does.
            detail = site.detail(with_plumbing=sample_type == keys.LOCK_HOLD)
            yield entry([site], f"{verb} in {site.name}", detail)
    if (rest := sites[count:]) and 100 * total_of(rest) >= total_of(sites):
        yield entry(rest, f"{verb} in {counted(len(rest), 'other place')}")
