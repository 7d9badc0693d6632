"""Sums samples by a label's value, and then by the application's line."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..._data import keys
from ..._data.model import Frame, Labels, Stack
from ..._data.table import Table
from .. import _frames, _labels, _parts, _terminal
from .._blame import blame, is_plumbing
from .._units import listed

_NEARLY_ALL = 0.95
_MAX_ENDPOINTS = 2


@dataclass(slots=True)
class Site:
    """The samples at one line. It is a marker for those that stand for no code."""

    line: Frame
    total: int = 0
    awaiting: int = 0
    calls: Counter[Frame | None] = field(default_factory=Counter)
    endpoints: Counter[str] = field(default_factory=Counter)

    def add(self, call: Frame | None, labels: Labels, value: int) -> None:
        """Adds samples, whose library function beneath the line is `call`."""
        self.total += value
        self.awaiting += value * _labels.is_awaiting(labels)
        self.calls[call] += value
        self.endpoints[_labels.endpoint_of(labels)] += value

    @property
    def name(self) -> str:
        """That of the line's function."""
        return _terminal.name(self.line.name)

    def detail(self, *, with_plumbing: bool) -> str:
        """Such as `app.py:12, in json's loads, for GET /x`."""
        [(call, its_part)] = self.calls.most_common(1)
        if call and (2 * its_part < self.total or (is_plumbing(call) and not with_plumbing)):
            call = None
        if call and _frames.is_marker(call):
            call = None
        return ", ".join(filter(None, (_parts.place_of(self.line, call), self._for_whom())))

    def _for_whom(self) -> str:
        ranked = [(name, part) for name, part in self.endpoints.most_common() if name]
        if not ranked:
            return ""
        if ranked[0][1] >= _NEARLY_ALL * self.total:
            return f"for {ranked[0][0]}"
        words = [f"{name} ({part / self.total:.0%})" for name, part in ranked[:_MAX_ENDPOINTS]]
        words += [f"{len(ranked) - _MAX_ENDPOINTS:,} more"] * (len(ranked) > _MAX_ENDPOINTS)
        return f"for {listed(words)}"


def place_in(stack: Stack) -> tuple[Frame, Frame | None]:
    """The line to blame, and the library function beneath it."""
    if stack and stack[-1].name == keys.LOCK_HANDOVER:
        return stack[-1], None
    line, call = blame(stack)
    return line or _frames.NO_FRAME, call


def sites_by(table: Table, sample_type: str, key: str) -> dict[str, list[Site]]:
    """The sites for each value of the label, largest first. The value is empty if it was lost."""
    place_of = functools.cache(lambda stack: place_in(table.stacks[stack]))
    table = table.only(sample_type)
    table = table.where(table.label_ids, bytes(map(bool, table.by_labels(sample_type))))
    groups: dict[str, dict[Frame, Site]] = defaultdict(dict)
    for stack, label_set, value in table.by_both(sample_type):
        if value > 0:
            labels, (line, call) = table.label_sets[label_set], place_of(stack)
            sites = groups[str(labels.get(key, ""))]
            site = sites.get(line) or sites.setdefault(line, Site(line))
            site.add(call, labels, value)
    ranked = {
        name: sorted(sites.values(), key=lambda site: -site.total) for name, sites in groups.items()
    }
    return dict(sorted(ranked.items(), key=lambda item: -total_of(item[1])))


def total_of(sites: list[Site]) -> int:
    """Their sum."""
    return sum(site.total for site in sites)


def is_mostly_awaiting(sites: list[Site]) -> bool:
    """Whether suspended tasks have more of them than threads do."""
    return 2 * sum(site.awaiting for site in sites) > total_of(sites)


def main_ones(totals: list[int], most: int) -> int:
    """How many of the ranked totals get a row: up to `most`, of those with 1% of the sum."""
    whole = sum(totals)
    return sum(100 * total >= whole for total in totals[:most]) or min(most, len(totals))
