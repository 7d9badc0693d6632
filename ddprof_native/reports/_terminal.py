"""Lays out text for a terminal. Names come from the profiled program, and may hold anything."""

import functools
import locale
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_MAX_NAME = 100
_MAX_TEXT = 400
_BOLD, _DIM = "1", "2"
_ASCII_BRANCHES = str.maketrans("├└│─", "|`|-")


@dataclass(frozen=True, slots=True)
class Row:
    """A table's row: right-aligned figures, then text, then a dimmed detail."""

    figures: Sequence[str]
    text: str
    detail: str = ""
    colour: str = ""  # of the text, as a terminal's code


@dataclass(frozen=True, slots=True)
class Section:
    """A title, a table and notes. The last heading is that of the text column."""

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Row] = ()
    notes: Sequence[str] = ()


def wants_colour(descriptor: int) -> bool:
    """True on a terminal, unless NO_COLOR is set or TERM is dumb."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and os.isatty(descriptor)


def escape_controls(text: str) -> str:
    """Escapes what a terminal would act on: control codes, line breaks, direction overrides."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@functools.lru_cache(maxsize=1 << 14)
def name(text: str) -> str:
    """The text, escaped and cut to fit on one line."""
    shown = escape_controls(text[: _MAX_NAME + 1])
    return shown if len(shown) <= _MAX_NAME else shown[: _MAX_NAME - 3] + "..."


def command(line: str) -> str:
    """A command line as a name, without its program's folder, which would leave little room."""
    program, space, arguments = line.partition(" ")
    return name(os.path.basename(program) + space + arguments if line.startswith("/") else line)


def for_locale(text: str) -> str:
    """The text with its trees drawn in ASCII, unless the locale is UTF-8."""
    return text if locale.getencoding().upper() == "UTF-8" else text.translate(_ASCII_BRANCHES)


def lay_out(sections: Iterable[Section], *, colour: bool) -> str:
    """Renders the sections. All text passes through here, so this is where it is escaped."""

    def paint(text: str, code: str) -> str:
        shown = escape_controls(text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "...")
        return f"\x1b[{code}m{shown}\x1b[0m" if colour and code and shown else shown

    blocks = []
    for section in sections:
        lines = [paint(section.title, _BOLD)]
        if section.rows:
            *headings, last = section.headings
            columns = zip(headings, *(row.figures for row in section.rows), strict=True)
            widths = [max(map(len, column)) for column in columns]
            if any(section.headings):
                lines.append(paint("  ".join(["", *map(str.rjust, headings, widths), last]), _DIM))
            for row in section.rows:
                cells = [*map(str.rjust, row.figures, widths), paint(row.text, row.colour)]
                lines.append("  ".join(["", *map(escape_controls, cells[:-1]), cells[-1]]))
                lines[-1] += f"  {paint(row.detail, _DIM)}" if row.detail else ""
        lines += (f"  {paint(note, '')}" for note in section.notes)
        blocks.append("".join(f"{line.rstrip()}\n" for line in lines))
    return "\n".join(blocks)
