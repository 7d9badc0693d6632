"""What a report says about the data that its profile lacks."""

from itertools import compress

from .._data import keys
from .._data.endpoints import count_damaged
from .._data.model import has_function
from .._data.table import Table
from ._labels import is_awaiting
from ._units import counted, share


def caveats(table: Table) -> list[str]:
    """A line on the unreadable samples, and lines on any losses."""
    lines = _unreadable(table)
    counts = {what: table.header.count(key) for key, what in keys.LOSSES.items()}
    if lost := [f"{count:,} {what}" for what, count in counts.items() if count]:
        lines.append(f"Lost at the profiler's caps: {', '.join(lost)}")
    if damaged := count_damaged(table.header):
        lines.append(
            f"Damaged, and left out: {counted(damaged, 'record')} of an endpoint's latency"
        )
    if table.header.count(keys.LOST_TIMESTAMPS):
        threads = table.only(keys.WALL_TIME).where_labels(lambda labels: not is_awaiting(labels))
        walls = threads.column(keys.WALL_TIME)
        if (timed := sum(compress(walls, threads.ends))) < sum(walls):
            lines.append(f"The timeline holds {share(timed, sum(walls))} of the threads' time")
    return lines


def may_lack_stalls(table: Table) -> bool:
    """Whether a loop stall could have been lost. One that only lost its task is still there."""
    return any(map(table.header.count, (keys.LOST_LABELS, keys.DROPPED_WINDOWS)))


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
