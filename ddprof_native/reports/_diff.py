"""Compares two profiles as text."""

import heapq
from collections.abc import Iterator

from .._data import keys
from .._data.model import Frame
from .._data.table import Table
from . import _frames, _labels, _terminal
from ._paths import Numbering
from ._terminal import Row, Section
from ._units import amount, duration, title_of

_RED, _GREEN = "31", "32"
_DURATION_RATIO_TO_NOTE = 1.5


def growth(before: int, after: int, decimals: int = 1) -> str:
    """The change as a signed percentage."""
    if not before:
        return "new" if after else "+0.0%"
    return f"{(after - before) / abs(before):+,.{decimals}%}"


def totals(base: Table, new: Table, sample_type: str) -> tuple[int, int]:
    """The two totals that --fail-above compares."""
    return sum(base.column(sample_type)), sum(new.column(sample_type))


def headline(base: Table, new: Table, sample_type: str) -> str:
    """A line that gives the change in the total."""
    change = _from_to(*totals(base, new, sample_type), base.header.units[sample_type])
    return f"Total {title_of(sample_type)}: {change}"


def _from_to(before: int, after: int, unit: str) -> str:
    return f"{amount(before, unit)} -> {amount(after, unit)} ({growth(before, after)})"


def render(base: Table, new: Table, sample_type: str, *, top: int, colour: bool) -> Iterator[bytes]:
    """The comparison as text. Both tables must have `sample_type`, in the same unit."""
    yield _terminal.lay_out(_sections(base, new, sample_type, top), colour=colour).encode()


def _sections(base: Table, new: Table, sample_type: str, top: int) -> Iterator[Section]:
    unit, title = base.header.units[sample_type], title_of(sample_type)

    def row(before: int, after: int, text: str, detail: str = "") -> Row:
        change = f"{'+' if after > before else '-'}{amount(abs(after - before), unit)}"
        figures = [amount(before, unit), amount(after, unit), change, growth(before, after)]
        return Row(figures, _terminal.name(text), detail, _RED if after > before else _GREEN)

    notes = []
    whole = totals(base, new, sample_type)
    tasks = [table.by_key(sample_type, _labels.is_awaiting)[True] for table in (base, new)]
    if any(tasks):
        notes.append(f"In threads: {_from_to(whole[0] - tasks[0], whole[1] - tasks[1], unit)}")
        notes.append(f"In awaiting tasks: {_from_to(tasks[0], tasks[1], unit)}")
    lengths = [table.header.duration_ns for table in (base, new)]
    if min(lengths) > 0 and max(lengths) > _DURATION_RATIO_TO_NOTE * min(lengths):
        lasted = " and ".join(map(duration, lengths))
        notes.append(f"The profiles cover {lasted}. Values are not scaled to that.")
    yield Section(headline(base, new, sample_type), notes=notes)

    shown: dict[Frame, Frame] = {}

    def match(frame: Frame) -> Frame:
        key = _frames.across_versions(frame)
        shown[key] = frame  # as it is in the new profile, if it is there
        return key

    functions = Numbering(match)
    sums = [functions.sums(table, sample_type) for table in (base, new)]
    frames = [_frames.function_of(shown[key]) for key in functions.frames]
    # A caller's total includes its callee's change, so a framework's frames would fill the table.
    ours = {number for number, frame in enumerate(frames) if _frames.is_own(frame)}
    every = set(range(len(frames)))
    for kind, numbers, (before, after) in (
        ("self", every, [functions.self_values(each) for each in sums]),
        ("total", ours or every, [functions.totals(each, ours or every) for each in sums]),
    ):
        changes = {n: abs(after[n] - before[n]) for n in numbers if after[n] != before[n]}
        rows = [
            row(before[n], after[n], frames[n].name, _frames.place(frames[n]))
            for n in heapq.nlargest(top, changes, key=changes.__getitem__)
        ]
        if rows:
            heading = f"Largest changes in {kind} {title}"
            heading += ", libraries left out" * (numbers != every)
            yield Section(heading, ["base", "new", "change", "", "function"], rows)

    for key in _labels.grouping_keys(base.label_sets + new.label_sets, sample_type):
        if key == keys.PROCESS:  # no process is in both
            continue
        was, now = (_labels.sums_by_value(table, sample_type, key) for table in (base, new))
        moved = {
            each: abs(now[each] - was[each]) for each in (*was, *now) if now[each] != was[each]
        }
        if any(moved):
            values = heapq.nlargest(top, moved, key=moved.__getitem__)
            rows = [row(was[value], now[value], value or "(none)") for value in values]
            name = _terminal.name(key)
            yield Section(f"Largest changes by {name}", ["base", "new", "change", "", name], rows)
