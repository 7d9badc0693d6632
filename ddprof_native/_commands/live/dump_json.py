"""Writes dumps as the JSON that docs/dump-and-top.md describes."""

import functools
import json
from collections.abc import Iterator
from json.encoder import encode_basestring_ascii as quoted

from .dump_document import NONE, Document, Member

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
        {"number": number, "members": [member(who) | {"waits_for": what} for who, what in cycle]}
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
    index = functools.cache(lambda n: "null" if n == NONE else f"{n:d}")
    number = functools.cache(lambda n: f"{n:d}" if n else "null")
    word = functools.cache(json.dumps)
    requests = [
        f'{{"id": {id:d}, "endpoint": {word(endpoint)}, "age_ms": {index(age)}}}'
        for id, endpoint, age in document.requests
    ]
    requests.append("null")  # for NONE
    threads = [
        f'{{"native_id": {id:d}, "ident": {number(ident)}, "name": {quoted(name)}, '
        f'"state": {word(state)}, "running_task": {number(task)}, '
        f'"stack": {index(stack)}, "request": {requests[request]}, '
        f'"waits_for_lock": {index(lock)}, "deadlock": {number(deadlock)}, '
        f'"unmoved_ms": {index(ms)}}}'
        for id, ident, name, state, task, stack, request, lock, deadlock, ms in document.threads
    ]
    tasks = [
        f'{{"id": {id:d}, "name": {quoted(name)}, "kind": {word(kind)}, '
        f'"thread": {number(thread)}, "parent": {number(parent)}, '
        f'"stack": {index(stack)}, "request": {requests[request]}, '
        f'"waits_for_lock": {index(lock)}, "deadlock": {number(deadlock)}, '
        f'"unmoved_ms": {index(ms)}}}'
        for id, name, kind, thread, parent, stack, request, lock, deadlock, ms in document.tasks
    ]
    return threads, tasks
