"""Writes dumps for people: the deadlocks, and then each process's tree."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from ..._data import keys
from ..._data.model import Stack
from ...reports import _terminal
from ...reports._units import counted, listed
from . import dump_deadlocks, dump_stacks
from .dump_document import (
    DEADLOCK,
    ID,
    LOCK,
    NONE,
    REQUEST,
    STACK,
    STILL_MS,
    TASK_KIND,
    TASK_NAME,
    THREAD_NAME,
    THREAD_STATE,
    THREAD_TASK,
    Document,
    Member,
    Request,
    Row,
)
from .dump_tree import Group, grow
from .dump_words import ALARM, BOLD, DIM, MAX_NAMES, NOTICE, Line, age, noun_of, some, where, who

_MAX_INDENT = 60
_MAX_SORTED = 2000  # names in a group; any three of more will do
_LONG_STEP_MS = 500
_LEAST_STILL_MS = 50  # anything less is within a few ticks of the sampler
_NO_TIMES = "Only a running profiler knows how long each has stood there, and none answered."
_STATES = {
    keys.RUNNING: "running",
    keys.GIL_WAIT: "waiting for the GIL",
    keys.UNKNOWN: "in an unknown state",
    "native": "running native code",
}


def render(documents: list[Document], *, fold: bool, colour: bool) -> Iterator[str]:
    """The lines. All text passes through here, so this is where it is escaped."""

    def paint(text: str, code: str) -> str:
        shown = _terminal.escape_controls(text)
        return f"\x1b[{code}m{shown}\x1b[0m" if colour and code and shown else shown

    writers = [_Writer(document, fold) for document in documents]
    blocks = [block for document in documents for block in dump_deadlocks.blocks(document)]
    blocks += _trees(writers)
    if not any(row[STILL_MS] != NONE for each in documents for row in each.threads):
        blocks.append([[(_NO_TIMES, DIM)]])
    for block in blocks:
        if block is not blocks[0]:
            yield "\n"
        for line in block:
            yield "".join(paint(*span) for span in line).rstrip() + "\n"


def _trees(writers: list["_Writer"]) -> Iterator[list[Line]]:
    """Of a server's idle workers, only the first has its tree shown."""
    alike: dict[object, list[_Writer]] = {}
    for writer in writers:
        places = writer.idle_places() if writers[1:] else None
        alike.setdefault(places or writer, []).append(writer)
    for first, *others in alike.values():
        lines = list(first.tree())
        if pids := [str(other.pid) for other in others]:
            which = f"Processes {listed(pids)} have" if pids[1:] else f"Process {pids[0]} has"
            lines.append([(f"{which} the same stacks as process {first.pid}.", BOLD)])
        yield lines


class _Writer:
    def __init__(self, document: Document, fold: bool) -> None:
        self._document, self._fold = document, fold
        self.pid = document.pid

    def idle_places(self) -> frozenset[object]:
        """How many stand where. Empty if any runs, serves a request or waits for a lock."""
        document = self._document
        if document.requests or document.locks or document.deadlocks or document.unread:
            return frozenset()
        if any(row[THREAD_STATE] != keys.BLOCKED for row in document.threads):
            return frozenset()
        by_index = Counter(map(itemgetter(STACK), document.threads + document.tasks))
        places: Counter[Stack] = Counter()
        for stack, count in by_index.items():
            places[document.stacks[stack] if stack != NONE else ()] += count
        return frozenset(places.items())

    def tree(self) -> Iterator[Line]:
        document = self._document
        counts = [counted(len(document.threads), "thread")]
        kinds = Counter(map(itemgetter(TASK_KIND), document.tasks))
        counts += (counted(count, _noun(kind)) for kind, count in kinds.items())
        title = f"Process {document.pid}: {listed(counts)}"
        yield [(title, BOLD), (f"  {_terminal.command(document.command)}", DIM)]
        pending = _branches(grow(document), "")
        while pending:
            group, first, indent = pending.pop()
            yield [(first, DIM), *self._heading(group)]
            margin = indent + ("│ " if group.children else "  ")
            for line in self._body(group):
                yield [(margin, DIM), *line]
            pending += _branches(group.ranked_children(), indent[-_MAX_INDENT:])
        if document.unread:
            why = "moved too fast to be read, or were beyond a limit"
            yield [(f"Not shown: {document.unread:,} of its threads and tasks {why}", NOTICE)]

    def _heading(self, group: Group) -> Line:
        rows = group.rows
        if not rows:
            return [("In no running loop", BOLD)]
        member = Member(0, rows[0][ID]) if group.is_task else Member(rows[0][ID], 0)
        noun = noun_of(self._document, member)
        if len(rows) == 1:
            title, facts = who(self._document, member), []
        else:
            title = counted(len(rows), noun)
            name_at = TASK_NAME if group.is_task else THREAD_NAME
            names = list(dict.fromkeys(map(itemgetter(name_at), rows)))
            if len(names) <= _MAX_SORTED:
                names.sort(key=lambda name: (len(name), name))  # which puts Task-9 before Task-10
            facts = [] if names in ([noun], [""]) else [some(names, len(rows), '"')]
        if not group.is_task:
            state: str = rows[0][THREAD_STATE]
            facts.append(_STATES.get(state, state))
            if len(rows) == 1 and (task := rows[0][THREAD_TASK]):
                facts[-1] += f" in {who(self._document, Member(rows[0][ID], task))}"
        elif rows[0][STACK] == NONE:
            facts.append("running, with its frames in the thread's stack")
        facts.append(_how_long(list(map(itemgetter(STILL_MS), rows))))
        return [(title, BOLD), (f"  {'; '.join(filter(None, facts))}", "")]

    def _body(self, group: Group) -> Iterator[Line]:
        if not group.rows:
            return
        first = group.rows[0]
        if first[DEADLOCK]:
            yield [(_in_deadlocks(sorted(set(map(itemgetter(DEADLOCK), group.rows)))), ALARM)]
        is_in_step = not group.is_task and first[THREAD_TASK]
        if is_in_step and first[STILL_MS] >= _LONG_STEP_MS and len(group.rows) == 1:
            yield [("nothing else on its event loop can run meanwhile", NOTICE)]
        if first[LOCK] != NONE:
            yield from ([(text, NOTICE)] for text in self._waits(group))
        if group.holds:
            locks = "locks" if group.holds[1:] else "lock"
            yield [(f"holding the {locks} {some(list(group.holds))}", NOTICE)]
        yield from ([(text, "")] for text in self._requests(group))
        if group.is_nested:
            yield [("some of these stand under others of them", "")]
        if group.closes_cycle:
            yield [("its parents form a cycle, which is cut here", "")]
        if first[STACK] != NONE:
            for text, detail in dump_stacks.lines(
                self._document.stacks[first[STACK]], fold=self._fold
            ):
                yield [(f"  {text}" + "  " * bool(text), ""), (detail, DIM)]

    def _waits(self, group: Group) -> Iterator[str]:
        locks = [self._document.locks[n] for n in dict.fromkeys(map(itemgetter(LOCK), group.rows))]
        name = _terminal.name(locks[0].name)
        what = f"{len(locks):,} locks named {name}" if locks[1:] else f"the lock {name}"
        holders = list(dict.fromkeys(holder for lock in locks for holder in lock.holders))
        if not holders:
            yield f"waiting for {what}, whose holder{'s are' if locks[1:] else ' is'} unknown"
            return
        yield f"waiting for {what}"
        yield from self._holders(holders, is_deadlocked=bool(group.rows[0][DEADLOCK]))
        if unknown := sum(not lock.holders for lock in locks):
            yield f"  the holder is unknown for {unknown:,} of them"

    def _holders(self, holders: list[Member], *, is_deadlocked: bool) -> Iterator[str]:
        """A few are named, and more are counted by where they stand."""
        by_place: dict[tuple[str, str, Member | None], list[Member]] = {}
        for holder in holders:
            named = holder if len(holders) <= MAX_NAMES else None
            key = noun_of(self._document, holder), where(self._document, holder), named
            by_place.setdefault(key, []).append(holder)
        ranked = sorted(by_place.items(), key=lambda item: -len(item[1]))
        for (noun, place, _), members in ranked[:MAX_NAMES]:
            whom = counted(len(members), noun) if members[1:] else who(self._document, members[0])
            text = f"  held by {whom} {place}".rstrip()
            rows = filter(None, map(self._document.row_of, members))
            numbers = sorted({row[DEADLOCK] for row in rows} - {0})
            yield f"{text}, {_in_deadlocks(numbers)}" if numbers and not is_deadlocked else text
        if rest := sum(len(members) for _, members in ranked[MAX_NAMES:]):
            yield f"  and by {rest:,} more"

    def _requests(self, group: Group) -> Iterator[str]:
        indexes = set(map(itemgetter(REQUEST), group.rows)) - {NONE}
        by_endpoint: dict[str | None, list[Row]] = {}
        for request in map(self._document.requests.__getitem__, indexes):
            by_endpoint.setdefault(request[1], []).append(request)
        ranked = sorted(by_endpoint.items(), key=lambda item: (-len(item[1]), item[0] or ""))
        for endpoint, requests in ranked[:MAX_NAMES]:
            oldest = Request(*max(requests, key=lambda request: request[2]))
            name = _terminal.name(endpoint or "with no endpoint")
            old = f", {age(oldest.age_ms)} old" if oldest.age_ms != NONE else ""
            if requests[1:]:
                yield f"{len(requests):,} requests {name}; the oldest is id {oldest.id}{old}"
            else:
                yield f"request {name}; id {oldest.id}{old}"
        if rest := ranked[MAX_NAMES:]:
            count = sum(len(requests) for _, requests in rest)
            yield f"{counted(count, 'request')} of {counted(len(rest), 'other endpoint')}"


def _noun(kind: str) -> str:
    return {"greenlet": "greenlet", "trio": "Trio task"}.get(kind, "task")


def _in_deadlocks(numbers: list[int]) -> str:
    return f"in deadlock{'s' * (len(numbers) > 1)} {some(list(map(str, numbers)))}"


def _how_long(times: list[int]) -> str:
    known = times if NONE not in times else [each for each in times if each != NONE]
    if max(known, default=0) < _LEAST_STILL_MS:
        return ""
    least, most = age(min(known)), age(max(known))
    return f"here for {most}" if least == most else f"here for {least} to {most}"


def _branches(groups: list[Group], indent: str) -> list[tuple[Group, str, str]]:
    """Each group, last first, with the prefix of its own line and that of the lines under it."""
    return [
        (group, f"{indent}├─ ", f"{indent}│  ") if n else (group, f"{indent}└─ ", f"{indent}   ")
        for n, group in enumerate(reversed(groups))
    ]
