"""What a report says about the data that its profile lacks."""

from .._data import keys
from .._data.model import has_function
from .._data.table import Table
from ._units import counted, share


def caveats(table: Table) -> list[str]:
    """A line on the unreadable samples, and one on any losses."""
    lines = _unreadable(table)
    counts = {what: table.header.count(key) for key, what in keys.LOSSES.items()}
    if lost := [f"{count:,} {what}" for what, count in counts.items() if count]:
        lines.append(f"Lost at the profiler's caps: {', '.join(lost)}")
    return lines


def _unreadable(table: Table) -> list[str]:
    """Counts ticks if the profile has them, as one row may stand for many ticks."""
    rows = table.where_stack(lambda stack: has_function(stack, keys.UNREADABLE))
    if not rows and not any(keys.THREAD_STATE in labels for labels in table.label_sets):
        return []  # the file is from another profiler, which does not record failed reads
    part, whole = (sum(each.column(keys.WALL_SAMPLES)) for each in (rows, table))
    if not whole:
        part, whole = len(rows), len(table)
    elif rows:  # collect_failed_sample() gives a row with no values
        valueless = sum(not any(row) for row in zip(*rows.values.values(), strict=True))
        part, whole = part + valueless, whole + valueless
    return [f"Unreadable: {part:,} of {counted(whole, 'sample')} ({share(part, whole)})"]
