"""Puts the parts of a latency into rows and words, which the text report and the page share."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from .._data import keys
from .._data.model import Frame
from .._data.table import Table
from . import _frames, _terminal
from ._blame import awaited_in, is_plumbing, stage_of
from ._latency import CPU, GIL, LOOP, QUEUE, UNKNOWN, WAIT, Latency, Part
from ._loop_steps import Holder

SHOWN_SHARE = 0.05  # of any column; smaller parts are summed
MUCH, _MOST = 0.25, 0.8
_MAX_HOLDERS = 3
_SHORT_OF_CPUS = 0.7

VERBS = {
    CPU: "CPU",
    GIL: "waiting for the GIL",
    QUEUE: "queued for a worker",
    LOOP: "ready, but the event loop was busy",
    WAIT: "waiting",
    UNKNOWN: "too few samples to say",
}


def doubts(table: Table, cpu: int, latency: Latency) -> Iterator[str]:
    """What would make the breakdowns misleading if it went unsaid."""
    ours = table.only(keys.WALL_TIME).where_labels(
        lambda labels: labels.get(keys.ENDPOINT) in latency.endpoints
    )
    if ours and not any(table.ends):
        yield "Without `timeline`, work that a request did at the same time counts more than once."
    running = sum(ours.where_state(*keys.BUSY_STATES).column(keys.WALL_TIME))
    if running > 100 * max(table.header.period, 10**6) and 0 < cpu < _SHORT_OF_CPUS * running:
        lacked = f"{1 - cpu / running:.0%}"
        yield f"The machine was busy: {lacked} of what is called CPU below was a wait for a core."


def largest_wait(latency: Latency, name: str, mean: list[Part]) -> tuple[str, str]:
    """With its share of the latency. An endpoint that hardly waits gets its largest CPU."""
    waits, cpu = Counter[Part](), Counter[Part]()
    rows = by_row(mean)
    for key in filter(is_named, rows):
        (cpu if key.kind == CPU else waits)[key] += ns_of(rows[key])
    if not waits and not cpu:
        return "(too few samples)", ""
    has_wait = max(waits.values(), default=0) >= SHOWN_SHARE * ns_of(mean)
    [(key, ns)] = (waits if has_wait or not cpu else cpu).most_common(1)
    text = f"{ns / ns_of(mean):.0%} {words_of(key)}"
    slowest, count = latency.slowest(name), latency.endpoints[name].count
    in_slowest = ns_of(by_row(latency.of_slowest(name)).get(key, [])) * len(slowest)
    if count >= 100 and in_slowest >= _MOST * ns * count:
        text += ", in the slowest 1%"
    if 2 * (held := _held(rows[key])).total() > ns:
        [(holder, its_part)] = held.most_common(1)
        is_one = 2 * its_part > ns
        text += f", mostly {_behind(key, holder) if is_one else 'while others held the loop'}"
    place = _frames.place(key.line) if key.line and not stage_of(key.line) else ""
    return f"little; {text}" if key.kind == CPU else text, place


def ns_of(parts: list[Part]) -> int:
    """Their sum."""
    return sum(part.ns for part in parts)


def is_named(key: Part) -> bool:
    """False for the row of time that samples do not explain, and for a sum of many small parts."""
    return key.line is not None or key.kind in (GIL, LOOP)


def by_row(parts: list[Part]) -> dict[Part, list[Part]]:
    """By row. The line at which a request waits for the loop or the GIL is not the one to fix."""
    groups: dict[Part, list[Part]] = defaultdict(list)
    for part in parts:
        is_only_acquire = part.lock and part.call and is_plumbing(part.call)
        call = part.call if part.kind == WAIT and not is_only_acquire else None
        key = replace(part, ns=0, behind=(), call=call)
        groups[Part(part.kind, None, 0) if part.kind in (LOOP, GIL) else key].append(part)
    return groups


def words_of(part: Part) -> str:
    """Such as `waiting in checkout`."""
    text = "blocking the event loop" if part.blocks_loop else VERBS[part.kind]
    if part.lock:
        text += f" for the lock {_terminal.name(part.lock)}"
    elif awaited := awaited_in(part.call) or awaited_in(part.line):
        text += f" for {awaited}"
    if stage := stage_of(part.line):
        text += {QUEUE: " thread, to run ", CPU: " for "}.get(part.kind, " in ") + stage
    elif part.line:
        text += f" in {_terminal.name(part.line.name)}"
    elif part.kind in (CPU, QUEUE, WAIT):
        text += " in other places"
    return text


def place_of(line: Frame | None, call: Frame | None = None) -> str:
    """What the words leave out."""
    if line is None:
        return ""
    place = _function(line) if stage_of(line) else _frames.place(line)
    return f"{place}, in {_function(call)}" if call else place


def _function(frame: Frame) -> str:
    return _terminal.name(f"{_frames.library_of(frame)}'s {frame.name}")


def details(
    key: Part, columns: list[list[Part]], totals: list[int]
) -> Iterator[tuple[list[int], str, str]]:
    """Rows for the collector, and for code that held the loop, where they took much of a row."""

    def is_much(sums: list[int]) -> bool:
        return any(
            ns >= max(MUCH * ns_of(parts), SHOWN_SHARE * total, 1)
            for ns, parts, total in zip(sums, columns, totals, strict=True)
        )

    if key.kind == CPU and is_much(
        sums := [ns_of([p for p in each if p.call]) for each in columns]
    ):
        yield sums, "of which collecting garbage", ""
    held = list(map(_held, columns))
    if is_much([each.total() for each in held]):
        in_all = sum(held, Counter[Holder]())
        for holder, ns in in_all.most_common(_MAX_HOLDERS):
            if ns >= MUCH / 2 * in_all.total():
                text = f"of which {_behind(key, holder)}"
                yield [each[holder] for each in held], text, place_of(holder.line)


def _held(parts: list[Part]) -> Counter[Holder]:
    return sum((Counter(dict(part.behind)) for part in parts), Counter[Holder]())


def _behind(key: Part, holder: Holder) -> str:
    name = stage_of(holder.line) or _terminal.name((holder.line or _frames.NO_FRAME).name)
    how = "behind" if key.kind == LOOP else "while the loop was held by"
    return f"{how} {name}" + f" of {holder.endpoint}" * bool(holder.endpoint)


def slowest_heading(latency: Latency, name: str) -> str:
    """`slowest 1%`, or else how many requests stand for that."""
    count, listed = latency.endpoints[name].count, len(latency.slowest(name))
    which = "1%" if count >= 100 and listed >= count // 100 else f"{listed:,}"
    return f"slowest {which}".removesuffix(" 1")
