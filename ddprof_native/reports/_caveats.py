"""What a report says about the data that its profile lacks."""

from .._data.model import UNREADABLE, holds
from .._data.table import Table
from ._units import counted, share

_LOSSES = {
    "lost_stacks": "stacks",
    "lost_labels": "label sets",
    "lost_timestamps": "timestamps",
    "lost_blocks": "sampled blocks of the live heap",
    "dropped_windows": "windows",
}


def caveats(table: Table) -> list[str]:
    """A line on the unreadable samples, and one on any losses."""
    lines = _unreadable(table)
    if lost := [f"{n:,} {what}" for key, what in _LOSSES.items() if (n := table.header.count(key))]:
        lines.append(f"Lost at the profiler's caps: {', '.join(lost)}")
    return lines


def _unreadable(table: Table) -> list[str]:
    """By ticks where the profile counts them, as one row may stand for many."""
    rows = table.where_stack(lambda stack: holds(stack, UNREADABLE))
    if not rows and not any("thread state" in labels for labels in table.label_sets):
        return []  # another profiler's, which does not say what it failed to read
    part, whole = (sum(each.column("wall-samples")) for each in (rows, table))
    if not whole:
        part, whole = len(rows), len(table)
    elif rows:  # collect_failed_sample() gives a row with no values
        valueless = sum(not any(row) for row in zip(*rows.values.values(), strict=True))
        part, whole = part + valueless, whole + valueless
    return [f"Unreadable: {part:,} of {counted(whole, 'sample')} ({share(part, whole)})"]
