"""The text report's sections on endpoints: their latency, and where it went."""

from collections.abc import Iterator

from ..._data import keys
from ..._data.endpoints import Request
from ..._data.table import Table
from .. import _frames, _parts, _terminal
from .._blame import stage_of
from .._latency import CPU, GIL, LOOP, QUEUE, UNKNOWN, WAIT, Latency, Part
from .._terminal import Row, Section
from .._units import counted, duration

_MAIN_SHARE = 0.01  # of all latency; a quicker endpoint is broken down only if it has slow requests
_SLOW_NS = 10_000_000
_BLOCKING_NS = 5_000_000
_MAX_PADDING = 40


def endpoints(table: Table, whole: Table, top: int) -> Iterator[Section]:
    """The table of endpoints, and then the breakdown of each main one."""
    latency = Latency(table, whole)
    if not latency.endpoints:
        return
    means = {name: latency.of_endpoint(name) for name in list(latency.endpoints)[:top]}
    yield _overview(table, latency, means)
    if request := _only_request(table, latency):
        title = f"Where the time of request {request.id} went"
        yield _breakdown(title, {"took": latency.of_request(request)}, top, is_filtered=False)
        return
    in_all = sum(endpoint.total for endpoint in latency.endpoints.values())
    for name, mean in means.items():
        endpoint, slowest = latency.endpoints[name], latency.slowest(name)
        longest = slowest[0].duration if slowest else endpoint.p99
        if endpoint.total < _MAIN_SHARE * in_all and longest < _SLOW_NS:
            continue
        columns = {"mean": mean}
        if endpoint.count > 1 and not latency.is_filtered(name):
            columns["typical"] = latency.of_typical(name)
        if endpoint.count > 1 and slowest:
            columns[_parts.slowest_heading(latency, name)] = latency.of_slowest(name)
        if any(part.kind != UNKNOWN for parts in columns.values() for part in parts):
            title = f"Where the time of {_terminal.name(name)} went"
            yield _breakdown(title, columns, top, is_filtered=latency.is_filtered(name))


def _only_request(table: Table, latency: Latency) -> Request | None:
    """The listed request that a filter has narrowed the profile to."""
    name, *others = latency.endpoints
    if others or not latency.is_filtered(name):
        return None
    ids = {table.label_sets[index].get(keys.REQUEST_ID) for index in set(table.label_ids)}
    return next((each for each in latency.endpoints[name].slowest if ids == {each.id}), None)


def _overview(table: Table, latency: Latency, means: dict[str, list[Part]]) -> Section:
    cpu = table.by_key(keys.CPU_TIME, lambda labels: labels.get(keys.ENDPOINT))
    width = max(len(_terminal.name(name)) for name in ("endpoint", *means))
    width = min(width, _MAX_PADDING)
    rows = []
    for name, parts in means.items():
        endpoint = latency.endpoints[name]
        each = "?" if latency.is_filtered(name) else duration(cpu[name] // endpoint.count)
        figures = [f"{endpoint.count:,}", duration(endpoint.p50), duration(endpoint.p99), each]
        wait, place = _parts.largest_wait(latency, name, parts)
        rows.append(Row(figures, f"{_terminal.name(name):{width}}  {wait}", place))
    notes = []
    if rest := list(latency.endpoints.values())[len(means) :]:
        requests = counted(sum(endpoint.count for endpoint in rest), "request")
        notes.append(f"({len(rest):,} more, with {requests})")
    if any(map(latency.is_filtered, means)):
        notes.append("Counts and percentiles are of all requests, whatever the filters keep.")
    else:
        notes += _parts.doubts(table, sum(cpu[name] for name in latency.endpoints), latency)
    headings = ["count", "p50", "p99", "CPU each", f"{'endpoint':{width}}  largest wait"]
    return Section("Endpoints, by total latency", headings, rows, notes)


def _breakdown(
    title: str, columns: dict[str, list[Part]], top: int, *, is_filtered: bool
) -> Section:
    totals = [_parts.ns_of(parts) for parts in columns.values()]
    groups = [_parts.by_row(parts) for parts in columns.values()]
    sums = {
        key: [_parts.ns_of(each.get(key, [])) for each in groups]
        for group in groups
        for key in group
    }

    def shares(key: Part) -> list[float]:
        return [ns / (total or 1) for ns, total in zip(sums[key], totals, strict=True)]

    ranked = sorted(filter(_parts.is_named, sums), key=lambda key: -max(shares(key)))
    shown = [key for key in ranked if _is_worth_a_row(key, max(shares(key)), max(sums[key]))][:top]
    rows = [Row(list(map(duration, totals)), "in all")]
    for key in sorted(shown, key=lambda each: -sums[each][0]):
        rows.append(
            Row(_figures(sums[key]), _parts.words_of(key), _parts.place_of(key.line, key.call))
        )
        details = _parts.details(key, [each.get(key, []) for each in groups], totals)
        rows += (Row(_figures(ns), f"  {text}", place) for ns, text, place in details)
    for text, kinds in (
        ("other CPU", (CPU,)),
        ("other waits", (GIL, QUEUE, LOOP, WAIT)),
        (_parts.VERBS[UNKNOWN] + ", or filtered out" * is_filtered, (UNKNOWN,)),
    ):
        if rest := [sums[key] for key in sums if key.kind in kinds and key not in shown]:
            rows.append(Row(_figures(list(map(sum, zip(*rest, strict=True)))), text))
    return Section(title, [*columns, ""], rows)


def _is_worth_a_row(key: Part, share: float, ns: int) -> bool:
    if key.blocks_loop and ns >= _BLOCKING_NS:
        return True  # it costs every other request on the loop too
    if key.kind == CPU and key.line and _frames.library_of(key.line) and not stage_of(key.line):
        return share >= _parts.MUCH  # a framework's own work, which its user can hardly change
    return share >= _parts.SHOWN_SHARE


def _figures(sums: list[int]) -> list[str]:
    return [duration(ns) if ns else "-" for ns in sums]
