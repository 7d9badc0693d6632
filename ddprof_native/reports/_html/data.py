"""Packs samples for the page: a small index in JSON, and compressed columns of numbers.

assets/data.js reads both. Only what some sample uses goes in, so that a filtered report
reveals nothing that was filtered out.
"""

import json
import operator
import sys
import time
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import TypeVar

from ..._data import keys
from ..._data.endpoints import has_endpoints
from ..._data.table import Table
from .. import _caveats, _diff, _labels, _units
from .._findings.model import without_empty_types
from . import findings, tasks
from .catalog import LabelSets, Stacks, shown
from .requests import Requests

_Column = Sequence[int]
_Entry = TypeVar("_Entry")


def encode(
    table: Table, sample_type: str, *, base: Table | None = None
) -> tuple[dict[str, object], bytes]:
    """The index and the columns. With a `base`, its samples come first, and none has a time."""
    if base is None:
        table = without_empty_types(table, but=sample_type)
    tables = [table] if base is None else [base, table]
    origin = min(filter(None, table.ends), default=0)
    requests = Requests(table, origin) if base is None and has_endpoints(table.header) else None
    stacks = Stacks(across_versions=base is not None)
    sets = LabelSets(requests.numbers if requests else {})
    stack_of, set_of = array("q"), array("q")
    for each in tables:
        stack_of.extend(_renumbered(each.stack_ids, each.stacks, stacks.add))
        set_of.extend(_renumbered(each.label_ids, each.label_sets, partial(map, sets.add)))
    for name in requests.names if requests else ():  # the filter needs those with no sample too
        sets.number(keys.ENDPOINT, name)

    units = table.header.units or {sample_type: "nanoseconds"}
    types = [
        name
        for name, unit in units.items()
        if base is None or name == sample_type or base.header.units.get(name) == unit
    ]
    times = {name: number for number, name in enumerate(types) if units[name] == "nanoseconds"}
    steps = _steps(table.ends, origin) if base is None else array("q")
    on_timeline: Iterable[tuple[int, int]] = ()
    if steps and keys.THREAD_STATE in sets.values:  # other profilers' task stacks differ
        on_timeline = compress(zip(set_of, stack_of, strict=True), table.column(keys.WALL_TIME))
    columns: dict[str, _Column] = {
        "stackOf": stack_of,
        "setOf": set_of,
        "steps": steps,
        "coroutineOf": tasks.coroutines(stacks, sets, on_timeline),
        **stacks.columns(),
        **sets.columns(),
    }
    for number, name in enumerate(types):
        columns[f"values{number}"] = sum((each.column(name) for each in tables), array("q"))

    labels = [(shown(key), list(map(shown, values))) for key, values in sets.values.items()]
    fields = {"labels": labels, "tasks": sets.task_names()}
    found = findings.fields(table) if base is None else []
    drawn = {"requests": requests and requests.fields(), "findings": found}
    text = json.dumps(fields | drawn).encode()
    packer = zlib.compressobj(level=4)
    packed, layouts = [packer.compress(text)], []
    for name, column in columns.items():
        least, planes = _planes(column)
        packed += map(packer.compress, planes)
        layouts.append({"name": name, "length": len(column), "width": len(planes), "least": least})

    index = {
        "about": _about(table) if base is None else _about_diff(base, table, sample_type),
        "types": [{"name": shown(name), "unit": units[name]} for name in types],
        "firstType": types.index(sample_type),
        "cpuType": times.get(keys.CPU_TIME),
        "wallType": times.get(keys.WALL_TIME),
        "baseSamples": None if base is None else len(base),
        "functions": stacks.functions,
        "threads": sets.thread_names,
        "textBytes": len(text),
        "columns": layouts,
    }
    return index, b"".join([*packed, packer.flush()])


def _renumbered(
    ids: _Column, entries: Sequence[_Entry], add: Callable[[list[_Entry]], Iterable[int]]
) -> Iterator[int]:
    used = list(dict.fromkeys(ids))
    numbers = dict(zip(used, add([entries[old] for old in used]), strict=True))
    return map(numbers.__getitem__, ids)


def _steps(ends: _Column, first: int) -> _Column:
    """Delta-encodes the timestamps as microseconds. The earliest is 1, and a missing one is 0."""
    if not first:
        return array("q")
    times = array("q", ((end - first) // 1000 + 1 if end else 0 for end in ends))
    return array("q", map(operator.sub, times, chain((0,), times)))


def _planes(column: _Column) -> tuple[int, list[bytes]]:
    """Returns the minimum (or 0), and byte planes of the values less that minimum.

    Plane N holds byte N of every value. Those bytes are alike, so planes compress far better.
    """
    least = min(min(column, default=0), 0)
    width = ((max(column, default=0) - least).bit_length() + 7) // 8
    words = array("Q", (value - least for value in column)) if least else array("q", column)
    if sys.byteorder == "big":
        words.byteswap()
    raw = words.tobytes()
    return least, [raw[rank::8] for rank in range(width)]


def _about(table: Table) -> str:
    """The line beside the title."""
    header, parts = table.header, []
    if header.start_ns > 0:
        parts.append(time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(header.start_ns // 10**9)))
    if header.duration_ns > 0:
        parts.append(_units.duration(header.duration_ns))
    return " · ".join(parts + _caveats.caveats(table))


def _about_diff(base: Table, new: Table, sample_type: str) -> str:
    """Starts with the total that --fail-above compares, as the graph shows only a part of it."""
    parts = [_diff.headline(base, new, sample_type).replace(" -> ", " → ")]
    if any(any(t.where_labels(_labels.is_awaiting).column(sample_type)) for t in (base, new)):
        parts[0] += ", of threads and awaiting tasks, which are drawn apart"
    parts.append("Red grew, and blue shrank")
    lengths = [table.header.duration_ns for table in (base, new)]
    if min(lengths) > 0:
        lasted = " and ".join(map(_units.duration, lengths))
        parts.append(f"The profiles cover {lasted}, and values are not scaled to that")
    return " · ".join(parts)
