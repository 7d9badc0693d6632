"""Writes dumps for people: the deadlocks, and then each process's tree."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from ..._data import keys
from ...reports import _frames, _terminal
from ...reports._blame import blame
from ...reports._units import counted, listed
from . import dump_stacks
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

_MAX_NAMES = 3
_MAX_DEADLOCKS = 5  # of a process; the tree marks the members of all
_MAX_MEMBERS = 8
_MAX_INDENT = 60
_BOLD, _DIM, _ALARM, _NOTICE = "1", "2", "1;31", "33"
_STATES = {
    keys.RUNNING: "running",
    keys.GIL_WAIT: "waiting for the GIL",
    keys.UNKNOWN: "in an unknown state",
    "native": "running native code",
}

_Span = tuple[str, str]  # text, and its colour as a terminal's code
_Line = list[_Span]


def render(documents: list[Document], *, fold: bool, colour: bool) -> Iterator[str]:
    """The lines. All text passes through here, so this is where it is escaped."""

    def paint(text: str, code: str) -> str:
        shown = _terminal.escape_controls(text)
        return f"\x1b[{code}m{shown}\x1b[0m" if colour and code and shown else shown

    writers = [_Writer(document, fold) for document in documents]
    blocks = [block for writer in writers for block in writer.deadlocks()]
    blocks += (list(writer.tree()) for writer in writers)
    for block in blocks:
        if block is not blocks[0]:
            yield "\n"
        for line in block:
            yield "".join(paint(*span) for span in line).rstrip() + "\n"


class _Writer:
    def __init__(self, document: Document, fold: bool) -> None:
        self._document, self._fold = document, fold

    def deadlocks(self) -> Iterator[list[_Line]]:
        document = self._document
        for number, cycle in enumerate(document.deadlocks[:_MAX_DEADLOCKS], 1):
            lines: list[_Line] = [[(f"Deadlock {number} in process {document.pid}", _ALARM)]]
            for member, what in cycle[:_MAX_MEMBERS]:
                text = f"  {self._who(member)} waits for {_terminal.name(what)}"
                lines.append([(text, ""), (f"  {self._where(member)}", _DIM)])
            if len(cycle) > _MAX_MEMBERS:
                lines.append([(f"  and {len(cycle) - _MAX_MEMBERS:,} more", "")])
            yield lines
        if (rest := len(document.deadlocks) - _MAX_DEADLOCKS) > 0:
            yield [[(f"{counted(rest, 'more deadlock')} in process {document.pid}", _ALARM)]]

    def tree(self) -> Iterator[_Line]:
        document = self._document
        counts = [counted(len(document.threads), "thread")]
        kinds = Counter(map(itemgetter(TASK_KIND), document.tasks))
        counts += (counted(count, _noun(kind)) for kind, count in kinds.items())
        title = f"Process {document.pid}: {listed(counts)}"
        yield [(title, _BOLD), (f"  {_terminal.command(document.command)}", _DIM)]
        pending = _branches(grow(document), "")
        while pending:
            group, first, indent = pending.pop()
            yield [(first, _DIM), *self._heading(group)]
            margin = indent + ("│ " if group.children else "  ")
            for line in self._body(group):
                yield [(margin, _DIM), *line]
            pending += _branches(group.children, indent[-_MAX_INDENT:])
        if document.unread:
            why = "moved too fast to be read, or were beyond a limit"
            yield [(f"Not shown: {document.unread:,} of its threads and tasks {why}", _NOTICE)]

    def _heading(self, group: Group) -> _Line:
        rows = group.rows
        if not rows:
            return [("In no running loop", _BOLD)]
        noun = _noun(rows[0][TASK_KIND]).split()[-1] if group.is_task else "thread"
        name_at = TASK_NAME if group.is_task else THREAD_NAME
        if len(rows) == 1:
            name = _terminal.name(rows[0][name_at])
            title = noun if name == noun else f"{noun} {name}"
            facts = [] if group.is_task else [f"id {rows[0][ID]}"]
        else:
            title = counted(len(rows), noun)
            names = dict.fromkeys(map(itemgetter(name_at), rows))
            facts = [] if list(names) == [noun] else [_some(list(names), len(rows))]
        if not group.is_task:
            state: str = rows[0][THREAD_STATE]
            facts.append(_STATES.get(state, state))
            if len(rows) == 1 and (task := rows[0][THREAD_TASK]):
                facts[-1] += f" in {self._who(Member(rows[0][ID], task))}"
        elif rows[0][STACK] == NONE:
            facts.append("running, with its frames in the thread's stack")
        facts.append(_how_long(list(map(itemgetter(STILL_MS), rows))))
        return [(title, _BOLD), (f"  {'; '.join(filter(None, facts))}", "")]

    def _body(self, group: Group) -> Iterator[_Line]:
        if not group.rows:
            return
        first = group.rows[0]
        if first[DEADLOCK]:
            numbers = sorted(set(map(itemgetter(DEADLOCK), group.rows)))
            text = f"in deadlock{'s' * (len(numbers) > 1)} {_some(list(map(str, numbers)))}"
            yield [(text, _ALARM)]
        if first[LOCK] != NONE:
            yield from ([(text, _NOTICE)] for text in self._waits(group))
        if group.holds:
            yield [(f"holding {_some(list(group.holds))}", _NOTICE)]
        yield from ([(text, "")] for text in self._requests(group))
        if group.is_nested:
            yield [("some of these stand under others of them", "")]
        if group.closes_cycle:
            yield [("its parents form a cycle, which is cut here", "")]
        if first[STACK] != NONE:
            for text, detail in dump_stacks.lines(
                self._document.stacks[first[STACK]], fold=self._fold
            ):
                yield [(f"  {text}" + "  " * bool(text), ""), (detail, _DIM)]

    def _waits(self, group: Group) -> Iterator[str]:
        locks = [self._document.locks[n] for n in dict.fromkeys(map(itemgetter(LOCK), group.rows))]
        name = _terminal.name(locks[0].name)
        what = f"{len(locks):,} locks named {name}" if locks[1:] else f"the lock {name}"
        holders = list(dict.fromkeys(holder for lock in locks for holder in lock.holders))
        if not holders:
            yield f"waiting for {what}, whose holder{'s are' if locks[1:] else ' is'} unknown"
            return
        yield f"waiting for {what}"
        for holder in holders[:_MAX_NAMES]:
            yield f"  held by {self._who(holder)}  {self._where(holder)}"
        if rest := holders[_MAX_NAMES:]:
            yield f"  and by {len(rest):,} more"
        if unknown := sum(not lock.holders for lock in locks):
            yield f"  the holder is unknown for {unknown:,} of them"

    def _requests(self, group: Group) -> Iterator[str]:
        indexes = set(map(itemgetter(REQUEST), group.rows)) - {NONE}
        by_endpoint: dict[str | None, list[Row]] = {}
        for request in map(self._document.requests.__getitem__, indexes):
            by_endpoint.setdefault(request[1], []).append(request)
        ranked = sorted(by_endpoint.items(), key=lambda item: (-len(item[1]), item[0] or ""))
        for endpoint, requests in ranked[:_MAX_NAMES]:
            oldest = Request(*max(requests, key=lambda request: request[2]))
            name = _terminal.name(endpoint or "not yet routed")
            age = f", {_time(oldest.age_ms)} old" if oldest.age_ms != NONE else ""
            if requests[1:]:
                yield f"{len(requests):,} requests {name}; the oldest is id {oldest.id}{age}"
            else:
                yield f"request {name}; id {oldest.id}{age}"
        if rest := ranked[_MAX_NAMES:]:
            count = sum(len(requests) for _, requests in rest)
            yield f"{counted(count, 'request')} of {counted(len(rest), 'other endpoint')}"

    def _who(self, member: Member) -> str:
        row = self._document.row_of(member)
        if not row:
            return f"task {member.task:#x}" if member.task else f"thread {member.thread}"
        noun = _noun(row[TASK_KIND]).split()[-1] if member.task else "thread"
        name = _terminal.name(self._document.name_of(member) or "")
        return f"{noun} {row[ID]:#x}" if name in ("", noun) else f"{noun} {name}"

    def _where(self, member: Member) -> str:
        """The application's innermost line, and the request."""
        document, words = self._document, []
        if line := blame(document.stack_of(member))[0]:
            place = _frames.place(line)
            words.append(f"in {_terminal.name(line.name)}" + f" ({place})" * bool(place))
        row = document.row_of(member)
        request = row and row[REQUEST] != NONE and Request._make(document.requests[row[REQUEST]])
        if request and request.endpoint:
            words.append(f"for {_terminal.name(request.endpoint)}")
        return " ".join(words)


def _noun(kind: str) -> str:
    return {"greenlet": "greenlet", "trio": "Trio task"}.get(kind, "task")


def _some(names: list[str], count: int | None = None) -> str:
    """The first few of `count` names."""
    shown = list(map(_terminal.name, names[:_MAX_NAMES]))
    if len(names) > _MAX_NAMES:
        shown.append(f"{(count or len(names)) - _MAX_NAMES:,} more")
    return listed(shown)


def _how_long(times: list[int]) -> str:
    known = times if NONE not in times else [each for each in times if each != NONE]
    if not known:
        return ""
    least, most = _time(min(known)), _time(max(known))
    return f"here for {most}" if least == most else f"here for {least} to {most}"


def _time(ms: int) -> str:
    """What is stuck may have been so for days."""
    if ms < 1000:
        return f"{ms} ms"
    if ms < 100_000:
        return f"{ms / 1000:.1f} s"
    hours, minutes = divmod(ms // 60_000, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {ms // 1000 % 60} s"


def _branches(groups: list[Group], indent: str) -> list[tuple[Group, str, str]]:
    """Each group, last first, with the prefix of its own line and that of the lines under it."""
    return [
        (group, f"{indent}├─ ", f"{indent}│  ") if n else (group, f"{indent}└─ ", f"{indent}   ")
        for n, group in enumerate(reversed(groups))
    ]
