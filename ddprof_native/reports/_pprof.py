"""A pprof file of everything that was collected."""

from array import array
from collections.abc import Iterator
from dataclasses import replace

from .._data.pprof import writer
from .._data.table import Table, zeros
from ._report import Report


class PprofReport(Report):
    """Gzipped pprof with every sample type. `sample_type` becomes the file's default."""

    def _render(self, table: Table, sample_type: str) -> Iterator[bytes]:
        units = table.header.units or {sample_type: "nanoseconds"}  # a file needs one
        header = replace(table.header, units=units, default_type=sample_type)
        return writer.encode(replace(_summed(table), header=header))


def _summed(table: Table) -> Table:
    """Equal samples become one, unless they have timestamps to tell them apart."""
    if all(table.ends):
        return table
    first: dict[tuple[int, int], int] = {}
    kept = bytearray(b"\1") * len(table)
    values = {name: zeros(0) + column for name, column in table.values.items()}
    for row, end in enumerate(table.ends):
        if end:
            continue
        target = first.setdefault((table.stack_ids[row], table.label_ids[row]), row)
        if target != row and _add_row(values, row, target):
            kept[row] = 0
    return replace(table, values=values).where_row(bytes(kept))


def _add_row(values: "dict[str, array[int]]", row: int, target: int) -> bool:
    """False, with nothing changed, if a sum would need over 64 bits."""
    try:
        sums = array("q", [column[target] + column[row] for column in values.values()])
    except OverflowError:
        return False
    for column, value in zip(values.values(), sums, strict=True):
        column[target] = value
    return True
