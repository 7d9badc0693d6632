"""Lays out text for a terminal. Names come from the profiled program, and may hold anything."""

_MAX_NAME = 100


def harmless(text: str) -> str:
    """Spells out whatever a terminal would act on: escapes, line breaks, direction overrides."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def name(text: str) -> str:
    """Harmless, and short enough for one line."""
    shown = harmless(text)
    return shown if len(shown) <= _MAX_NAME else shown[: _MAX_NAME - 3] + "..."


def duration(nanoseconds: int) -> str:
    """In seconds or milliseconds, whichever reads better."""
    return f"{nanoseconds / 1e9:.2f} s" if nanoseconds >= 1e9 else f"{nanoseconds / 1e6:.1f} ms"


def share(part: int, whole: int) -> str:
    """As a percentage."""
    return f"{part / whole if whole else 0:.1%}"


def table(title: str, heading: list[str], rows: list[list[str]]) -> str:
    """Figures aligned to the right, with a last column of text."""
    lines = [heading, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heading) - 1)]
    body = ("  ".join(["", *map(str.rjust, line, widths), line[-1]]) for line in lines)
    return "\n".join([title, *body]) + "\n"
