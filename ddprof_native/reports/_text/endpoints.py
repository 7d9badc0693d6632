"""The text report's sections on endpoints: their latency, and where it went."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..._data import keys
from ..._data.endpoints import Request
from ..._data.model import Frame
from ..._data.table import Table
from .. import _frames, _terminal
from .._blame import awaited_in, stage_of
from .._latency import CPU, GIL, LOOP, QUEUE, UNKNOWN, WAIT, Latency, Part
from .._loop_steps import Holder
from .._terminal import Row, Section
from .._units import counted, duration

_SHOWN_SHARE = 0.05  # of any column; smaller parts are summed
_MAIN_SHARE = 0.01  # of all latency; a quicker endpoint is broken down only if it has slow requests
_SLOW_NS = 10_000_000
_MUCH, _MOST = 0.25, 0.8
_MAX_HOLDERS = 3
_MAX_PADDING = 40
_SHORT_OF_CPUS = 0.7

_VERBS = {
    CPU: "CPU",
    GIL: "waiting for the GIL",
    QUEUE: "queued for a worker",
    LOOP: "ready, but the event loop was busy",
    WAIT: "waiting",
    UNKNOWN: "not sampled",
}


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
            is_1_percent = endpoint.count >= 100 and len(slowest) >= endpoint.count // 100
            which = "1%" if is_1_percent else f"{len(slowest):,}"
            columns[f"slowest {which}".removesuffix(" 1")] = latency.of_slowest(name)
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
        wait, place = _largest_wait(latency, name, parts)
        rows.append(Row(figures, f"{_terminal.name(name):{width}}  {wait}", place))
    notes = []
    if rest := list(latency.endpoints.values())[len(means) :]:
        requests = counted(sum(endpoint.count for endpoint in rest), "request")
        notes.append(f"({len(rest):,} more, with {requests})")
    if any(map(latency.is_filtered, means)):
        notes.append("Counts and percentiles are of all requests, whatever the filters keep.")
    else:
        notes += _doubts(table, sum(cpu[name] for name in latency.endpoints), latency)
    headings = ["count", "p50", "p99", "CPU each", f"{'endpoint':{width}}  largest wait"]
    return Section("Endpoints, by total latency", headings, rows, notes)


def _doubts(table: Table, cpu: int, latency: Latency) -> Iterator[str]:
    """What would make the breakdowns misleading if it went unsaid."""
    ours = table.only(keys.WALL_TIME).where_labels(
        lambda labels: labels.get(keys.ENDPOINT) in latency.endpoints
    )
    if ours and not any(table.ends):
        yield "Without `timeline`, work that a request did at the same time counts more than once."
    running = sum(ours.where_state(*keys.BUSY_STATES).column(keys.WALL_TIME))
    if running > 100 * max(table.header.period, 10**6) and 0 < cpu < _SHORT_OF_CPUS * running:
        yield f"CPUs were short: requests had a core for only {cpu / running:.0%} of the CPU below."


def _largest_wait(latency: Latency, name: str, mean: list[Part]) -> tuple[str, str]:
    """With its share of the latency. An endpoint that hardly waits gets its largest CPU."""
    waits, cpu = Counter[Part](), Counter[Part]()
    for key, parts in _group(mean).items():
        if key.kind == CPU:
            cpu[key] += _ns(parts)
        elif key.kind != UNKNOWN:
            waits[key] += _ns(parts)
    if not waits and not cpu:
        return "(too few samples)", ""
    has_wait = max(waits.values(), default=0) >= _SHOWN_SHARE * _ns(mean)
    [(key, ns)] = (waits if has_wait or not cpu else cpu).most_common(1)
    text = f"{ns / _ns(mean):.0%} {_words(key)}"
    slowest, count = latency.slowest(name), latency.endpoints[name].count
    in_slowest = _ns(_group(latency.of_slowest(name)).get(key, [])) * len(slowest)
    if count >= 100 and in_slowest >= _MOST * ns * count:
        text += ", in the slowest 1%"
    place = _frames.place(key.line) if key.line and not stage_of(key.line) else ""
    return f"little; {text}" if key.kind == CPU else text, place


def _ns(parts: list[Part]) -> int:
    return sum(part.ns for part in parts)


def _group(parts: list[Part]) -> dict[Part, list[Part]]:
    """By row. The line at which a request waits for the loop or the GIL is not the one to fix."""
    groups: dict[Part, list[Part]] = defaultdict(list)
    for part in parts:
        key = replace(part, ns=0, behind=(), call=part.call if part.kind == WAIT else None)
        groups[Part(part.kind, None, 0) if part.kind in (LOOP, GIL) else key].append(part)
    return groups


def _breakdown(
    title: str, columns: dict[str, list[Part]], top: int, *, is_filtered: bool
) -> Section:
    totals = [_ns(parts) for parts in columns.values()]
    groups = [_group(parts) for parts in columns.values()]
    sums = {key: [_ns(each.get(key, [])) for each in groups] for group in groups for key in group}

    def shares(key: Part) -> list[float]:
        return [ns / (total or 1) for ns, total in zip(sums[key], totals, strict=True)]

    ranked = sorted((key for key in sums if key.kind != UNKNOWN), key=lambda k: -max(shares(k)))
    # A blocking call costs every other request on the loop too, so a small one is worth a row.
    least = {False: _SHOWN_SHARE, True: _SHOWN_SHARE / 5}
    shown = [key for key in ranked if max(shares(key)) >= least[key.blocks_loop]][:top]
    rows = [Row(list(map(duration, totals)), "in all")]
    for key in sorted(shown, key=lambda each: -sums[each][0]):
        rows.append(Row(_figures(sums[key]), _words(key), _place(key.line, key.call)))
        rows += _details(key, [each.get(key, []) for each in groups], totals)
    for text, kinds in (
        ("other CPU", (CPU,)),
        ("other waits", (GIL, QUEUE, LOOP, WAIT)),
        (_VERBS[UNKNOWN] + ", or filtered out" * is_filtered, (UNKNOWN,)),
    ):
        if rest := [sums[key] for key in sums if key.kind in kinds and key not in shown]:
            rows.append(Row(_figures(list(map(sum, zip(*rest, strict=True)))), text))
    return Section(title, [*columns, ""], rows)


def _figures(sums: list[int]) -> list[str]:
    return [duration(ns) if ns else "-" for ns in sums]


def _words(part: Part) -> str:
    text = "blocking the event loop" if part.blocks_loop else _VERBS[part.kind]
    if awaited := awaited_in(part.call) or awaited_in(part.line):
        text += f" for {awaited}"
    if stage := stage_of(part.line):
        text += {QUEUE: " thread, to run ", CPU: " for "}.get(part.kind, " in ") + stage
    elif part.line:
        text += f" in {_terminal.name(part.line.name)}"
    return text


def _place(line: Frame | None, call: Frame | None = None) -> str:
    """What the words leave out."""
    if line is None:
        return ""
    place = _function(line) if stage_of(line) else _frames.place(line)
    return f"{place}, in {_function(call)}" if call else place


def _function(frame: Frame) -> str:
    return _terminal.name(f"{_frames.library_of(frame)}'s {frame.name}")


def _details(key: Part, columns: list[list[Part]], totals: list[int]) -> Iterator[Row]:
    """Rows for the collector, and for code that held the loop, where they took much of a row."""

    def is_much(sums: list[int]) -> bool:
        return any(
            ns >= max(_MUCH * _ns(parts), _SHOWN_SHARE * total, 1)
            for ns, parts, total in zip(sums, columns, totals, strict=True)
        )

    if key.kind == CPU and is_much(sums := [_ns([p for p in each if p.call]) for each in columns]):
        yield Row(_figures(sums), "  of which collecting garbage")
    held = [sum((Counter(dict(p.behind)) for p in each), Counter[Holder]()) for each in columns]
    for holder, _ in sum(held, Counter[Holder]()).most_common(_MAX_HOLDERS):
        if is_much(sums := [each[holder] for each in held]):
            name = stage_of(holder.line) or _terminal.name((holder.line or _frames.NO_FRAME).name)
            how = "behind" if key.kind == LOOP else "while the loop was held by"
            text = f"  of which {how} {name}" + f" of {holder.endpoint}" * bool(holder.endpoint)
            yield Row(_figures(sums), text, _place(holder.line))
