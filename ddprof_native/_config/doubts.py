"""Finds what a parser drops from valid text, or reads in one of two possible ways.

Each function takes that text, and returns the end of a sentence that names the cause, or None. As
in parsers.py, the sentence never repeats the text, so it gives an item's number.
"""

from . import parsers as parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Doubt = Callable[[str], str | None]


def comment(typed: str) -> str | None:
    """For any variable. Docker's --env-file and systemd keep what follows a # on the line."""
    if any(word.startswith("#") for word in typed.split()[1:]):
        return "has what looks like a comment, which is read as part of the value"
    return None


def text(typed: str) -> str | None:
    """For names and paths, which may hold anything."""
    if any(char < " " for char in parse.trim(typed)):
        return "has a line break or another control character inside it"
    return None


def duration(typed: str) -> str | None:
    """`1.500` is a second and a half, though some write 1500 that way."""
    if parse.may_have_thousands(typed):
        return "has a point before three digits, which is read as a decimal point"
    return None


def datadog_boolean(typed: str) -> str | None:
    """A word that is false only because ddtrace does not know it."""
    if not parse.datadog_boolean(typed) and parse.trim(typed).lower() not in parse.FALSE_WORDS:
        return "must be true or false; taking it as false, as ddtrace does"
    return None


def datadog_tags(typed: str) -> str | None:
    """For the variables that ddtrace reads too."""
    if parse.is_json(typed):
        return "looks like JSON, but is read as key:value pairs, as ddtrace does; write a:1,b:2"
    return _in_tags(typed, parse.split_tags(typed, as_ddtrace=True))


def tags(typed: str) -> str | None:
    """For our own keyword and variable."""
    return _in_tags(typed, parse.split_tags(typed, as_ddtrace=False))


def attributes(typed: str) -> str | None:
    """For OpenTelemetry's `key=value,...`."""
    return _in_pairs(parse.split_attributes(typed), "=")


def headers(typed: str) -> str | None:
    """The values of these two headers hold pairs of their own."""
    pairs = [(name.lower(), content) for name, content in parse.split_headers(typed)]
    return _in_pairs(pairs, "=:", nested=("authorization", "cookie"))


def _in_tags(typed: str, pairs: list[tuple[str, str]]) -> str | None:
    for number, (key, value) in enumerate(pairs, 1):
        if "=" in key:
            return f"has = in item {number}, where key:value pairs need a colon"
        if not key or not value:
            why = "" if "," in typed or len(pairs) == 1 else "; with no comma, spaces end an item"
            return f"has no {'value' if key else 'key'} in item {number}, which is left out{why}"
        if {key[0], key[-1], value[0], value[-1]} & {'"', "'"}:
            return f"has quotes in item {number}, which are kept as part of the tag"
        if ";" in key + value:
            return f"has a semicolon in item {number}, which does not end it; use commas"
    return _in_pairs(pairs, ":")


def _in_pairs(pairs: list[tuple[str, str]], marks: str, nested: tuple[str, ...] = ()) -> str | None:
    seen: dict[str, str] = {}
    for number, (key, value) in enumerate(pairs, 1):
        later = [] if key in nested else value.replace(";", " ; ").split()[1:]
        starts_pair = (w[0].isalpha() and m in w.rstrip("=") for w in later for m in marks)
        if any(starts_pair) or len(key.split()) > 1:
            return f"has what looks like several items in item {number}; put commas between them"
        if seen.setdefault(key, value) != value:
            return f"repeats a key in item {number}, and only the last value is kept"
    return None
