"""Lays out text for a terminal. Names come from the profiled program, and may hold anything."""

import os

_MAX_NAME = 100


def wants_colour(descriptor: int) -> bool:
    """Only on a terminal, and not where NO_COLOR is set."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and os.isatty(descriptor)


def harmless(text: str) -> str:
    """Spells out whatever a terminal would act on: escapes, line breaks, direction overrides."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def name(text: str) -> str:
    """Harmless, and short enough for one line."""
    shown = harmless(text)
    return shown if len(shown) <= _MAX_NAME else shown[: _MAX_NAME - 3] + "..."


def table(title: str, heading: list[str], rows: list[list[str]]) -> str:
    """Figures aligned to the right, with a last column of text."""
    lines = [heading, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heading) - 1)]
    body = ("  ".join(["", *map(str.rjust, line, widths), line[-1]]) for line in lines)
    return "\n".join([title, *body]) + "\n"
