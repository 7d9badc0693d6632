"""`ddprof-native dump`: shows where every thread and task of a running process stands."""

import argparse
import gc
import sys
import threading
from collections.abc import Iterator

from ...reports import _terminal
from .. import CommandError
from . import connection
from .dump_document import MALFORMED, Document

_INCOMPLETE = 1
_MAX_AT_ONCE = 32


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Asks the process and its workers, and writes what they answer."""
    parser.description = (
        "Shows every thread, task and greenlet of a running process and its workers, "
        "with the locks that they wait for, and any deadlocks."
    )
    connection.add_pid_argument(parser)
    parser.add_argument("--json", action="store_true", help="list each one, for another program")
    parser.add_argument("--no-fold", action="store_true", help="show all of libraries' frames")
    options = parser.parse_args(arguments)

    gc.disable()  # it would visit each task's row many times, and none is in a cycle
    try:
        return _dump(options)
    finally:
        gc.enable()


def _dump(options: argparse.Namespace) -> int:
    answers = _ask(connection.find(options.pid))
    documents = [each for each in answers.values() if isinstance(each, Document)]
    errors = {pid: each for pid, each in answers.items() if isinstance(each, str)}
    if not documents:
        raise CommandError(next(iter(errors.values())))
    _write(_render(documents, errors, options))
    for message in errors.values():
        print(f"ddprof-native: {_terminal.escape_controls(message)}", file=sys.stderr)
    return _INCOMPLETE if errors else 0


def _ask(processes: list[connection.Process]) -> dict[int, Document | str]:
    """By pid, each one's answer, or why there is none. They work at the same time."""
    answers: dict[int, Document | str] = {}
    waiting = iter(processes)

    def work() -> None:
        for process in waiting:
            try:
                fields = connection.dump(process)
                answers[process.pid] = Document.parse(process.pid, process.command, fields)
            except CommandError as error:
                answers[process.pid] = str(error)
            except MALFORMED:
                answers[process.pid] = _not_understood(f"process {process.pid}")

    # Daemons, so that Ctrl-C does not wait for a process that is slow to answer.
    others = [threading.Thread(target=work, daemon=True) for _ in processes[1:_MAX_AT_ONCE]]
    for thread in others:
        thread.start()
    work()
    for thread in others:
        thread.join()
    return {process.pid: answers[process.pid] for process in processes}


def _render(
    documents: list[Document], errors: dict[int, str], options: argparse.Namespace
) -> list[str]:
    chunks: Iterator[str]
    if options.json:
        from . import dump_json

        chunks = dump_json.render(documents, errors)
    else:
        from . import dump_text

        colour = _terminal.wants_colour(1)
        text = dump_text.render(documents, fold=not options.no_fold, colour=colour)
        chunks = map(_terminal.for_locale, text)
    try:
        return list(chunks)
    except MALFORMED:
        raise CommandError(_not_understood("a process")) from None


def _not_understood(who: str) -> str:
    return f"cannot understand the answer of {who}; use the ddprof-native that is installed with it"


def _write(chunks: list[str]) -> None:
    encoding = sys.stdout.encoding if sys.stdout else "utf-8"
    try:
        with open(1, "w", encoding=encoding, errors="backslashreplace", closefd=False) as stdout:
            stdout.writelines(chunks)
    except BrokenPipeError:  # as after `| head`, which has all that it wants
        pass
    except OSError as error:
        raise CommandError(f"cannot write to stdout: {error.strerror}") from None
