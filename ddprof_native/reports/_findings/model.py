"""What a finding is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._data import keys
from ..._data.model import Labels
from ..._data.table import Table

SAMPLE_TYPES = (keys.LOCK_WAIT, keys.LOCK_HOLD, keys.EXCEPTION_SAMPLES)


@dataclass(frozen=True, slots=True)
class Entry:
    """A row. It stands for the samples of `sample_type` that have `labels`."""

    amount: str
    share: str
    text: str
    detail: str = ""
    sample_type: str = ""
    labels: Labels = field(default_factory=dict)
    is_awaiting: bool = False  # most of it is of suspended tasks
    is_part: bool = True  # of the last row above it that is not


@dataclass(frozen=True, slots=True)
class Finding:
    """A titled table."""

    title: str
    entries: Sequence[Entry]
    notes: Sequence[str] = ()


def is_ours(table: Table) -> bool:
    """ddtrace uses the same types for a share of all acquires and raises, contended or not."""
    has_states = any(keys.THREAD_STATE in labels for labels in table.label_sets)
    return has_states or bool(table.header.comment_values("process"))


def without_empty_types(table: Table, but: str) -> Table:
    """Most profiles have the columns of locks, all zeros, which every filter would copy."""
    empty = {name for name in SAMPLE_TYPES if name in table.values and name != but}
    empty = {name for name in empty if not any(table.by_stack(name))}
    return table.only(*table.values.keys() - empty) if empty else table
