"""How a dump's text names threads and tasks, their places, and times."""

from ...reports import _frames, _terminal
from ...reports._blame import blame
from ...reports._units import listed
from .dump_document import (
    ID,
    NONE,
    REQUEST,
    TASK_KIND,
    TASK_NAME,
    THREAD_NAME,
    Document,
    Member,
    Request,
)

MAX_NAMES = 3
BOLD, DIM, ALARM, NOTICE = "1", "2", "1;31", "33"

Line = list[tuple[str, str]]  # pieces of text, each with one of those colours or none


def noun_of(document: Document, member: Member) -> str:
    """`thread`, `task` or `greenlet`."""
    if not member.task:
        return "thread"
    row = document.row_of(member)
    return "greenlet" if row and row[TASK_KIND] == "greenlet" else "task"


def who(document: Document, member: Member) -> str:
    """With its id, except for a task whose name no other has."""
    row = document.row_of(member)
    if not row:
        return f"task {member.task:#x}" if member.task else f"thread {member.thread}"
    if not member.task:
        return f'thread "{_terminal.name(row[THREAD_NAME])}" ({row[ID]})'
    noun, name = noun_of(document, member), row[TASK_NAME]
    if name in ("", noun):
        return f"{noun} {row[ID]:#x}"
    is_shared = document.task_name_counts[name] > 1
    return f'{noun} "{_terminal.name(name)}"' + f" ({row[ID]:#x})" * is_shared


def where(document: Document, member: Member) -> str:
    """The application's innermost line, and the request."""
    words = []
    if line := blame(document.stack_of(member))[0]:
        place = _frames.place(line)
        words.append(f"in {_terminal.name(line.name)}" + f" ({place})" * bool(place))
    row = document.row_of(member)
    request = row and row[REQUEST] != NONE and Request._make(document.requests[row[REQUEST]])
    if request and request.endpoint:
        words.append(f"for {_terminal.name(request.endpoint)}")
    return " ".join(words)


def some(names: list[str], count: int | None = None, quote: str = "") -> str:
    """The first few of `count` names."""
    shown = [quote + _terminal.name(name) + quote for name in names[:MAX_NAMES]]
    if len(names) > MAX_NAMES:
        shown.append(f"{(count or len(names)) - MAX_NAMES:,} more")
    return listed(shown)


def age(ms: int) -> str:
    """What is stuck may have been so for days."""
    if ms < 1000:
        return f"{ms} ms"
    if ms < 100_000:
        return f"{ms / 1000:.1f} s"
    hours, minutes = divmod(ms // 60_000, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {ms // 1000 % 60} s"
