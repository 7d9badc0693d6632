"""What `report` and `diff` share: their options, reading with progress, and writing."""

import argparse
import contextlib
import gc
import os
import sys
import time
from collections.abc import Iterable, Iterator

from .._data import atomic_write, keys
from .._data.model import Header
from .._data.pprof import files
from .._data.profile import load_table
from .._data.table import Table
from ..reports import _terminal
from . import CommandError
from .suffixes import format_of

_NOT_FOR_A_TERMINAL = ("html", "speedscope", "pprof")
# The sample types that a short name may mean. `delay` is Go's time spent waiting for a lock.
_SHORT_NAMES = {
    **dict.fromkeys(("lock", "lock-wait", "contention"), (keys.LOCK_WAIT, "delay")),
    **dict.fromkeys(("hold", "holder", "lock-hold", "lock-holder"), (keys.LOCK_HOLD,)),
    "exception": (keys.EXCEPTION_SAMPLES,),
}


def add_options(parser: argparse.ArgumentParser, formats: list[str]) -> None:
    """The options that choose what is shown, and where."""
    parser.add_argument(
        "--format", choices=formats, type=str.lower, help="default: by the suffix of -o, else text"
    )
    parser.add_argument("--type", help="the sample type, such as wall-time; default: the file's")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="default: stdout")
    parser.add_argument(
        "--top", type=_positive, default=10, metavar="N", help="rows in a text table; default: 10"
    )


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 1000000, not {text!r}")
    return int(text)


def choose_format(options: argparse.Namespace, formats: list[str], inputs: list[str]) -> str:
    """Returns the format. Also checks that the output can be written, before any long work."""
    chosen: str = options.format or format_of(options.output) or "text"
    if chosen not in formats:
        raise CommandError(
            f"cannot write {options.output}: its suffix asks for {chosen}, which this command does "
            "not make; end it in .html for a flame graph, or give --format"
        )
    if options.output == "-":
        if chosen in _NOT_FOR_A_TERMINAL and os.isatty(1):
            raise CommandError(f"{chosen} is not for a terminal; name a file with -o")
        return chosen
    try:
        atomic_write.check_writable(options.output)
    except OSError as error:
        raise CommandError(f"cannot write {options.output}: {error.strerror}") from None
    if os.path.isfile(options.output):
        for path in filter(os.path.isfile, files.find(inputs)):
            if os.path.samefile(path, options.output):
                raise CommandError(f"cannot write {options.output}: it is one of the inputs")
    return chosen


def choose_type(header: Header, typed: str | None) -> str:
    """Takes `wall` for `wall-time`, `heap` for `heap-space`, and the like. Raises ValueError."""
    if typed is not None and typed not in header.units:
        names = {name.lower().replace("_", "-"): name for name in header.units}
        stem = typed.strip().lower().replace("_", "-")
        guesses = [stem + ending for ending in ("", "-time", "-space")]
        guesses += _SHORT_NAMES.get(stem.removesuffix("s"), ())
        typed = next((names[guess] for guess in guesses if guess in names), typed)
    return header.choose_type(typed)


def title(paths: list[str]) -> str:
    """A page's title: the name of its input. It omits the folder, as pages get shared."""
    first = "stdin" if paths[0] == "-" else os.path.basename(os.path.abspath(paths[0]))
    return f"{first} and {len(paths) - 1:,} more" if paths[1:] else first


def wants_colour(options: argparse.Namespace) -> bool:
    """Whether to colour the output. A file is never coloured."""
    return options.output == "-" and _terminal.wants_colour(1)


@contextlib.contextmanager
def progress_and_errors() -> Iterator["Progress"]:
    """Provides a progress line, and turns an error in the input into a CommandError."""
    gc.disable()  # it would visit millions of objects many times, and none is in a cycle
    progress = Progress()
    try:
        yield progress
    except OSError as error:
        raise CommandError(f"cannot read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(str(error)) from None
    except MemoryError:
        raise CommandError("out of memory; read fewer files at once") from None
    finally:
        progress.clear()
        gc.enable()


class Progress:
    """Shows the progress of long work: in one line on a terminal, or in a few lines in a log."""

    def __init__(self) -> None:
        self._terminal = os.isatty(2)
        self._due = time.monotonic() + (0.5 if self._terminal else 10)
        self._width = 0

    def show(self, text: str) -> None:
        """Shows `text`, unless it is too soon after the start or the last update."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.1 if self._terminal else 10)
        line = f"ddprof-native: {text}"
        if self._terminal:
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(line)
        else:
            print(line, file=sys.stderr, flush=True)

    def next_step(self, text: str) -> None:
        """Like `show`, but replaces a line that is already showing at once."""
        if self._width:
            self._due = 0
        self.show(text)

    def clear(self) -> None:
        """Leaves the terminal's line empty."""
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0


def load(paths: list[str], progress: Progress) -> Table:
    """Reads and merges files, folders, and `-` for stdin."""
    paths = ["/dev/stdin" if path == "-" else path for path in paths]
    table = load_table(paths, lambda done: progress.show(f"reading, {done:.0%}"))
    progress.next_step(f"adding up {len(table):,} samples")
    return table


def write(chunks: Iterable[bytes], output: str, progress: Progress) -> None:
    """Writes to a file, atomically, or to stdout."""

    def with_progress() -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if output == "-" and os.isatty(1):
                progress.clear()
            elif size >> 20:
                progress.show(f"writing, {size >> 20:,} MiB")
            yield chunk

    try:
        if output == "-":
            with open(1, "wb", closefd=False) as stdout:
                stdout.writelines(with_progress())
        else:
            atomic_write.write_atomically(output, with_progress())
    except BrokenPipeError:  # as after `| head`, which has all that it wants
        pass
    except OSError as error:
        name = "to stdout" if output == "-" else output
        raise CommandError(f"cannot write {name}: {error.strerror}") from None
