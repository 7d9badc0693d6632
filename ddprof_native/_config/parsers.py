"""Turns a setting, as people type it or pass it, into its value.

A parser takes text or a value of the natural type. It raises ValueError or TypeError with the end
of a sentence ("must be ..."), which never repeats the input: that may hold a password.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Parser = Callable[[object], object]

# ddprof_native.pth repeats the padding and the false words, as it must not import this module.
_PADDING = " \t\r\n\"'"
FALSE_WORDS = ("0", "false", "no", "off")
_DATADOG_TRUE = ("1", "true", "yes", "on")
_TRUE = (*_DATADOG_TRUE, "auto")

_LETTERS = "abcdefghijklmnopqrstuvwxyz"
HEX_DIGITS = frozenset("0123456789abcdef")
_SECONDS = {
    unit: length
    for length, units in (
        (1e-6, "us"),
        (1e-3, "ms"),
        (1.0, "s sec secs second seconds"),
        (60.0, "m min mins minute minutes"),
        (3600.0, "h hour hours"),
    )
    for unit in units.split()
}
_BYTES = {"": 1.0, "b": 1.0} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024.0), ("i", 1024.0), ("ib", 1024.0), ("b", 1000.0))
}
_TOKEN_CHARACTERS = frozenset(_LETTERS + "0123456789!#$%&'*+-.^_`|~")
_MAX_HEADER_BYTES = 16 << 10
_OTEL_TAG_NAMES = {
    "service.name": "service",
    "service.version": "version",
    "deployment.environment": "env",
    "deployment.environment.name": "env",
}


def trim(raw: str) -> str:
    """Removes the spaces and quotes that shells, YAML and .env files leave around a value."""
    return raw.strip(_PADDING)


def text(value: object) -> str:
    """Any string."""
    if not isinstance(value, str):
        raise TypeError("must be a string")
    return trim(value)


def boolean(value: object) -> bool:
    """A bool, or a word for one in any letter case."""
    if not isinstance(value, int | str):
        raise TypeError("must be true or false")
    word = trim(str(value)).lower()
    if word not in _TRUE + FALSE_WORDS:
        raise ValueError(f"must be one of {', '.join(_TRUE + FALSE_WORDS)}")
    return word in _TRUE


def datadog_boolean(value: object) -> bool:
    """As ddtrace reads one: whatever it does not know to be true is false."""
    return text(value).lower() in _DATADOG_TRUE


def may_have_thousands(typed: str) -> bool:
    """Whether a quantity is like `1.000`, which in much of the world is a thousand."""
    whole, _, fraction = trim(typed).lower().rstrip(_LETTERS).strip().lstrip("+").partition(".")
    is_grouped = len(whole) <= 3 and len(fraction) == 3 and whole.strip("0") != ""
    return is_grouped and (whole + fraction).isdecimal()


def _quantity(
    value: object,
    units: dict[str, float],
    low: float,
    high: float,
    what: str,
    *,
    decimal_from: float = float("inf"),
) -> float:
    """`1.000` is refused, except in units from `decimal_from` up, where thousands are unlikely."""
    expected = f"must be {what} from {low / units['']:.12g} to {high / units['']:.12g}"
    if isinstance(value, str):
        typed = trim(value).lower()
        digits = typed.rstrip(_LETTERS)
        try:
            unit = units[typed[len(digits) :]]
            value = float(digits) * unit
        except (KeyError, ValueError):
            groups = "".join(" " if mark in ",.'\u2019" else mark for mark in digits).split()
            if len(groups) > 1 and "".join(groups).isdecimal():
                expected = "must have no separator of thousands, and a point for decimals"
            raise ValueError(expected) from None
        if unit < decimal_from and may_have_thousands(typed):
            raise ValueError("must not have a point before three digits, which may mean thousands")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(expected)
    if not low <= value <= high:
        raise ValueError(expected)
    return float(value)


def hertz(low: float, high: float) -> "Parser":
    """A frequency, such as 100, `100Hz` or `1kHz`."""
    units = {"": 1.0, "hz": 1.0, "khz": 1000.0}
    return lambda value: _quantity(value, units, low, high, "a rate in Hz")


def percent(value: object) -> float:
    """A share of one core, such as 2 or `0.5%`."""
    number = trim(value).removesuffix("%") if isinstance(value, str) else value
    return _quantity(number, {"": 1.0}, 0, 100, "a percentage", decimal_from=1)


def seconds(low: float, high: float, *, bare_unit: str = "s") -> "Parser":
    """A duration such as `30s` or `500ms`, in seconds. A bare number in text is in `bare_unit`."""
    units = {**_SECONDS, "": _SECONDS[bare_unit]}
    what = f"a duration, in {'milliseconds' if bare_unit == 'ms' else 'seconds'}"
    return lambda value: _quantity(value, units, low, high, what, decimal_from=1)


def size(low: int, high: int) -> "Parser":
    """A number of bytes, such as 4096, `512KiB` or `512k`. Only `kB`, `MB`... are decimal."""
    return lambda value: round(_quantity(value, _BYTES, low, high, "a size, in bytes"))


def count(low: int, high: int) -> "Parser":
    """A whole number."""

    def parse(value: object) -> int:
        number = _quantity(value, {"": 1.0}, low, high, "a whole number")
        if not number.is_integer():
            raise ValueError("must be a whole number")
        return int(number)

    return parse


def one_of(*words: str, **aliases: str) -> "Parser":
    """One of `words`, in any letter case."""

    def parse(value: object) -> str:
        word = text(value).lower()
        if word not in words and word not in aliases:
            raise ValueError(f"must be one of {', '.join(words)}")
        return aliases.get(word, word)

    return parse


def some_of(*words: str) -> "Parser":
    """At least one of `words`, as a collection or as text with commas or spaces between them."""

    def parse(value: object) -> frozenset[str]:
        expected = f"must list one or more of {', '.join(words)}"
        if isinstance(value, str):
            value = value.strip(_PADDING + "[]").replace(",", " ").split()
        if not isinstance(value, list | tuple | set | frozenset):
            raise TypeError(expected)
        chosen = frozenset(trim(str(word)).lower() for word in value)
        if not chosen or not chosen.issubset(words):
            raise ValueError(expected)
        return chosen

    return parse


def is_json(typed: str) -> bool:
    """Whether a list of items was written as an array or an object."""
    return trim(typed).startswith(("[", "{"))


def split_tags(typed: str, *, as_ddtrace: bool) -> list[tuple[str, str]]:
    """Splits on commas if there are any, else on spaces; then each item into its key and value."""
    spaces, marks = (" ", ":") if as_ddtrace else (None, ":=")
    typed = typed.strip()
    if typed[:1] in ('"', "'") and typed.find(typed[0], 1) == len(typed) - 1:
        typed = typed[1:-1]
    pairs = []
    for item in filter(str.strip, typed.split("," if "," in typed else spaces)):
        end = min((item.index(mark) for mark in marks if mark in item), default=len(item))
        pairs.append((item[:end].strip(), item[end + 1 :].strip()))
    return pairs


def _whole_tags(pairs: list[tuple[str, str]]) -> dict[str, str]:
    return {key: tag for key, tag in dict(pairs).items() if key and tag}


def datadog_tags(value: object) -> dict[str, str]:
    """`key:value` items, exactly as ddtrace reads them. doubts.py says where that may surprise."""
    return _whole_tags(split_tags(str(value), as_ddtrace=True))


def tags(value: object) -> dict[str, str]:
    """A mapping, or `key:value` or `key=value` items."""
    if isinstance(value, str):
        if is_json(value):
            raise ValueError("must be key:value pairs, not JSON")
        if not (found := _whole_tags(split_tags(value, as_ddtrace=False))):
            raise ValueError("must be key:value pairs, with commas or spaces between them")
        return found
    if not hasattr(value, "items"):
        raise TypeError("must be a mapping, or key:value pairs in a string")
    pairs = [(key, tag) for key, tag in value.items() if tag is not None]
    if not all(isinstance(key, str) and isinstance(tag, str | int | float) for key, tag in pairs):
        raise TypeError("must map strings to strings or numbers")
    return {key: str(tag) for key, tag in pairs}


def split_attributes(typed: str) -> list[tuple[str, str]]:
    """Splits `key=value,...`, and leaves the values percent-encoded."""
    parts = [item.partition("=") for item in typed.split(",") if trim(item)]
    if is_json(typed) or not all(trim(key) and equals for key, equals, _ in parts):
        raise ValueError("must be key=value pairs, with commas between them")
    return [(trim(key), trim(content)) for key, _, content in parts]


def otel_attributes(value: object) -> dict[str, str]:
    """OpenTelemetry's percent-encoded `key=value,...`, under Datadog's names where they differ."""
    found = dict(split_attributes(text(value)))
    if "deployment.environment.name" in found:
        found.pop("deployment.environment", None)  # its older name
    return {_OTEL_TAG_NAMES.get(key, key): unquote(content) for key, content in found.items()}


def headers(value: object) -> dict[str, str]:
    """A mapping, or OpenTelemetry's percent-encoded `name=value,...`. `Name: value` works too."""
    if isinstance(value, str):
        pairs = [(name, unquote(content)) for name, content in split_headers(value)]
    elif hasattr(value, "items"):
        pairs = [(name, content) for name, content in value.items() if content is not None]
    else:
        raise TypeError("must be a mapping, or name=value pairs in a string")
    found = {}
    for name, content in pairs:
        if not isinstance(name, str) or not isinstance(content, str | int):
            raise TypeError("must map strings to strings")
        if not name or not name.isascii() or not _TOKEN_CHARACTERS.issuperset(name.lower()):
            raise ValueError("must have names of ASCII letters, digits and marks such as - and _")
        found[name] = str(content).strip()  # a token read from a file ends in a line break
        if not found[name].isprintable():
            raise ValueError("must have values with no line break or other control character")
    if sum(len(f"{name}: {found[name]}".encode()) for name in found) > _MAX_HEADER_BYTES:
        raise ValueError(f"must be at most {_MAX_HEADER_BYTES >> 10} KiB in all")
    return found


def split_headers(typed: str) -> list[tuple[str, str]]:
    """Splits `name=value,...`, and leaves the values percent-encoded."""
    items = filter(None, map(trim, typed.split(",")))
    parts = [item.partition(":" if ":" in item.partition("=")[0] else "=") for item in items]
    if is_json(typed) or not all(mark for _, mark, _ in parts):
        raise ValueError("must be name=value pairs, with commas between them; write a comma as %2C")
    return [(trim(name), trim(content)) for name, _, content in parts]


def unquote(quoted: str) -> str:
    """Decodes %XX escapes. urllib would be an import that the application did not ask for."""
    first, *escaped = os.fsencode(quoted).split(b"%")
    pieces = [first]
    for piece in escaped:
        digits = piece[:2].decode("latin-1").lower()
        is_escape = len(digits) == 2 and HEX_DIGITS.issuperset(digits)
        pieces.append(bytes.fromhex(digits) + piece[2:] if is_escape else b"%" + piece)
    return b"".join(pieces).decode(errors="replace")


def path(value: object, *, after_slash: str = "") -> str:
    """A file's path, made absolute, as the application may change directory."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError("must be a path")
    typed = os.fsdecode(value)
    if not typed or b"\0" in os.fsencode(typed):
        raise ValueError("must be a path, with no NUL character")
    if typed.endswith("/"):
        typed += after_slash
    try:
        return os.path.abspath(os.path.expanduser(typed))
    except OSError:
        raise ValueError("must be an absolute path, as the working directory is gone") from None


def path_prefix(value: object) -> str:
    """The start of a file's path."""
    return path(value, after_slash="profile")
