"""The kinds of option that both `make bench` and `make accuracy` take."""

import argparse
from collections.abc import Callable, Collection


def add_list(
    parser: argparse.ArgumentParser,
    flag: str,
    choices: Collection[str],
    default: Collection[str] | None = None,
) -> None:
    """Adds an option that takes names with commas between them. By default it has them all."""

    def names(text: str) -> list[str]:
        given = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in given if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not among {', '.join(choices)}")
        return given

    note = f"any of {', '.join(choices)} (default: {','.join(default) if default else 'all'})"
    parser.add_argument(flag, type=names, default=list(default or choices), help=note)


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    """An option's type."""

    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError("must be more than 0")
        return value

    return number
