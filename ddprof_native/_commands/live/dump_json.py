"""Writes dumps as the JSON that docs/dump-and-top.md describes."""

import functools
import json
from collections.abc import Iterator
from json.encoder import encode_basestring_ascii as quoted

from .dump_document import ID, NONE, TASK_KIND, TASK_NAME, Document, Member

_VERSION = 1


def render(documents: list[Document], errors: dict[int, str]) -> Iterator[str]:
    """One object, with a line for each thread and task."""
    failures = [{"pid": pid, "message": message} for pid, message in errors.items()]
    yield f'{{"version": {_VERSION}, "errors": {json.dumps(failures)}, "processes": ['
    for document in documents:
        yield "\n" if document is documents[0] else ",\n"
        yield from _process(document)
    yield "\n]}\n"


def _process(document: Document) -> Iterator[str]:
    def member(who: Member) -> dict[str, object]:
        name = document.name_of(who)
        return {"thread": who.thread or None, "task": who.task or None, "name": name}

    deadlocks = [
        {"number": number, "members": [member(who) | {"wait": what} for who, what in cycle]}
        for number, cycle in enumerate(document.deadlocks, 1)
    ]
    locks = [{"name": name, "holders": list(map(member, whos))} for name, whos in document.locks]
    stacks = [
        [
            {
                "function": f.name,
                "module": f.module or None,
                "file": f.file or None,
                "line": f.line or None,
            }
            for f in stack
        ]
        for stack in document.stacks
    ]
    head = {"pid": document.pid, "command": document.command, "unread": document.unread}
    yield json.dumps(head).removesuffix("}")
    threads, tasks = _rows(document)
    for name, items in (
        ("deadlocks", map(json.dumps, deadlocks)),
        ("locks", map(json.dumps, locks)),
        ("threads", threads),
        ("tasks", tasks),
        ("stacks", map(json.dumps, stacks)),
    ):
        lines = ",\n  ".join(items)
        yield from (f',\n "{name}": [\n  ', lines, "\n ]") if lines else (f',\n "{name}": []',)
    yield "}"


def _rows(document: Document) -> tuple[list[str], list[str]]:
    """Formatting is much faster than encoding a dict for each. `:d` refuses all but numbers."""
    requests = [
        f'{{"id": {id:d}, "endpoint": {_word(endpoint)}, "age_ms": {_index(age)}}}'
        for id, endpoint, age in document.requests
    ]
    requests.append("null")  # for NONE

    def place(stack: int, request: int, lock: int, deadlock: int, ms: int) -> str:
        return (
            f'"stack": {_index(stack)}, "request": {requests[request]}, '
            f'"waits_for_lock": {_index(lock)}, "deadlock": {_number(deadlock)}, '
            f'"unmoved_ms": {_index(ms)}'
        )

    @functools.lru_cache(maxsize=256)  # neighbours mostly differ only in id and name
    def of_task(kind: str, thread: int, parent: int, *where: int) -> str:
        return (
            f'"kind": {_word(kind)}, "thread": {_number(thread)}, "parent": {_number(parent)}, '
            + place(*where)
        )

    threads = [
        f'{{"native_id": {id:d}, "ident": {_number(ident)}, "name": {quoted(name)}, '
        f'"state": {_word(state)}, "running_task": {_number(task)}, {place(*where)}}}'
        for id, ident, name, state, task, *where in document.threads
    ]
    tasks = [
        f'{{"id": {row[ID]:d}, "name": {quoted(row[TASK_NAME])}, {of_task(*row[TASK_KIND:])}}}'
        for row in document.tasks
    ]
    return threads, tasks


def _word(text: str | None) -> str:
    return "null" if text is None else quoted(text)


def _index(value: int) -> str:
    return "null" if value == NONE else f"{value:d}"


def _number(value: int) -> str:
    return f"{value:d}" if value else "null"
