"""The file format of https://www.speedscope.app."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress, islice

from .._data.model import Frame
from .._data.table import Table
from .._version import VERSION
from . import _frames, _labels
from ._paths import Numbering
from ._report import Report
from ._units import NANOSECONDS_IN

_BATCH = 4096


class SpeedscopeReport(Report):
    """A profile for each thread, in time order. Its awaiting tasks have one of their own."""

    def _render(self, table: Table, sample_type: str) -> Iterator[bytes]:
        values = table.column(sample_type)
        if min(values, default=0) < 0:
            raise ValueError("speedscope cannot show negative values, which this profile has")
        unit = table.header.units.get(sample_type)
        unit = unit if unit in (*NANOSECONDS_IN, "bytes") else "none"

        functions = Numbering(_frames.function_of)
        used = list(dict.fromkeys(compress(table.stack_ids, values)))
        paths = functions.paths([table.stacks[index] for index in used])
        stacks = {index: _json(path) for index, path in zip(used, paths, strict=True)}
        yield _json(
            {
                "$schema": "https://www.speedscope.app/file-format-schema.json",
                "exporter": f"ddprof-native@{VERSION}",
                "name": sample_type,
                "activeProfileIndex": 0,
                "shared": {"frames": list(map(_frame, functions.frames))},
            }
        )[:-1]
        yield b',"profiles":['
        for index, (name, total, rows) in enumerate(_threads(table, values)):
            about = {"type": "sampled", "name": name, "unit": unit}
            yield b"," * bool(index) + _json(about | {"startValue": 0, "endValue": total})[:-1]
            yield b',"samples":['
            yield from _joined(map(stacks.__getitem__, map(table.stack_ids.__getitem__, rows)))
            yield b'],"weights":['
            yield from _joined(b"%d" % values[row] for row in rows)
            yield b"]}"
        yield b"]}\n"


def _threads(table: Table, values: "array[int]") -> Iterator[tuple[str, int, list[int]]]:
    """The name, total and rows of each profile. The busiest is first, so it opens first."""
    owners = [(_labels.thread_of(each), _labels.is_awaiting(each)) for each in table.label_sets]
    rows: dict[tuple[_labels.Thread, bool], array[int]] = defaultdict(lambda: array("I"))
    rows_of = [rows[key] for key in owners]
    for row, label_set in compress(enumerate(table.label_ids), values):
        rows_of[label_set].append(row)
    totals = {key: sum(map(values.__getitem__, each)) for key, each in rows.items() if each}
    for key in sorted(totals, key=lambda key: (key[1], -totals[key])):
        in_order = sorted(rows[key], key=table.ends.__getitem__)
        name = _labels.thread_name(table.label_sets[table.label_ids[in_order[-1]]])
        name = name or ("(no thread)" if len(totals) > 1 else "all samples")
        yield name + " (awaiting tasks)" * key[1], totals[key], in_order
    if not totals:  # speedscope refuses a file with no profile
        yield "no samples", 0, []


def _frame(frame: Frame) -> dict[str, object]:
    place = {"file": frame.file, "line": frame.line}
    return {"name": frame.name} | {key: value for key, value in place.items() if value}


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _joined(items: Iterable[bytes]) -> Iterator[bytes]:
    rest, comma = iter(items), b""
    while batch := list(islice(rest, _BATCH)):
        yield comma + b",".join(batch)
        comma = b","
