"""`ddprof-native top`: a live view of what a running process and its workers spend time on."""

import argparse
import os
import select
import sys
import time

from ...reports import _terminal
from .. import CommandError
from . import connection
from .top_feed import Feed
from .top_screen import Screen, fit
from .top_view import View

_PLAIN_WINDOWS = 2
_PLAIN_ROWS = 20
_PLAIN_PATIENCE = 10.0  # in seconds


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Runs until `q`, or until the process ends. With no terminal, it prints one table."""
    parser.description = (
        "Shows live what a running process and its workers spend their time on. "
        "With no terminal, it prints one table and ends."
    )
    connection.add_pid_argument(parser)
    parser.add_argument("--by", choices=["function", "endpoint"], default="function")
    parser.add_argument("--type", choices=["cpu", "wall"], default="cpu", type=_short_type)
    options = parser.parse_args(arguments)

    view = View(by_endpoint=options.by == "endpoint", is_wall=options.type == "wall")
    with Feed(options.pid) as feed:
        if os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb":
            with Screen() as screen:
                _interact(feed, view, screen)
            if screen.fatal_signal:
                return 128 + screen.fatal_signal
            if not feed.has_ended:
                return 0
        else:
            _collect(feed)
        _print_last(feed, view)
    return 0


def _short_type(text: str) -> str:
    return text.lower().removesuffix("-time")


def _interact(feed: Feed, view: View, screen: Screen) -> None:
    while not feed.has_ended and not screen.is_over:
        columns, rows = screen.size()
        screen.draw(view.screen(feed.state(), columns, rows))
        ready = _wait([*screen.descriptors(), *feed.descriptors()], timeout=1)
        feed.read(ready)
        for key in screen.keys(ready):
            if key == "q":
                return
            view.press(key, feed.state())


def _collect(feed: Feed) -> None:
    deadline = time.monotonic() + _PLAIN_PATIENCE
    while not feed.has_ended and not feed.has_from_each(_PLAIN_WINDOWS):
        if time.monotonic() > deadline:
            break
        feed.read(_wait(feed.descriptors(), timeout=1))
    if not feed.has_ended and not feed.state().windows:
        raise CommandError(f"process {feed.pid} sent no samples; is it stopped?")


def _wait(descriptors: list[int], timeout: int) -> set[int]:
    """With poll(), as hundreds of workers may have descriptors too high for select()."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(1000 * timeout)}


def _print_last(feed: Feed, view: View) -> None:
    """On the ordinary screen, where it stays."""
    state = feed.state()
    columns = (os.get_terminal_size(1).columns if os.isatty(1) else 0) or 200
    lines = [text for text, _ in view.table(state, columns, _PLAIN_ROWS)] if state.windows else []
    if feed.has_ended:
        lines.append(f"Process {feed.pid} has ended, or has stopped answering.")
    for line in lines:
        shown = _terminal.escape_controls(line).encode(sys.stdout.encoding, "backslashreplace")
        print(fit(shown.decode(sys.stdout.encoding), columns).rstrip(), flush=True)
