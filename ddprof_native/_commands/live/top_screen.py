"""Takes over the terminal for `top`, and gives it back however that ends."""

import contextlib
import os
import re
import signal
import sys
import termios
import unicodedata
from typing import Any, Self

from ...reports import _terminal

BOLD, INVERSE, ALARM = "1", "7", "1;31"
Line = tuple[str, str]  # text, and one of those styles or none

# The other screen, no cursor, and no wrapping, in case the terminal's widths differ from ours.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_LEAVE = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
_FATAL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SIGNALS = (*_FATAL, signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)")  # such as an arrow key's
_USUAL_SIZE = 80, 24
_LOCAL_MODES, _CONTROL_CHARACTERS = 3, 6  # in termios's list


class Screen:
    """A context manager. Signals only wake the loop, so none can cut a change of mode short."""

    def __init__(self) -> None:
        self.is_over = False
        self.fatal_signal = 0
        self._modes: list[Any] | None = None  # the terminal's own, while we have changed them
        self._drawn = ""
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            self._signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            undo.callback(os.close, self._signals)
            undo.callback(os.close, writer)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
            for number in _SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    undo.callback(signal.signal, number, signal.signal(number, _only_wake))
                    signal.siginterrupt(number, number in _FATAL)
            undo.callback(self._give_back)
            self._take()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def descriptors(self) -> list[int]:
        """When one of these is ready, `keys` has work."""
        return [0, self._signals]

    def size(self) -> tuple[int, int]:
        """Columns and rows. A serial line or a new container's terminal may not know them."""
        try:
            columns, rows = os.get_terminal_size(1)
        except OSError:
            return _USUAL_SIZE
        return (columns, rows) if columns and rows else _USUAL_SIZE

    def keys(self, ready: set[int]) -> str:
        """Acts on any signals, and returns what was typed."""
        if self._signals in ready:
            self._act_on(set(os.read(self._signals, 256)))
            return ""  # after a stop, the input that was ready may have gone to the shell
        if 0 not in ready:
            return ""
        try:
            typed = os.read(0, 1024)
        except OSError:
            typed = b""
        self.is_over |= not typed
        return _ESCAPE_SEQUENCE.sub("", typed.decode("ascii", "ignore")).lower()

    def draw(self, lines: list[Line]) -> None:
        """Replaces what is on the screen. All text passes through here, to be escaped."""
        columns, parts = self.size()[0], []
        for row, (text, style) in enumerate(lines, 1):
            encoding = sys.stdout.encoding
            shown = _terminal.escape_controls(text).encode(encoding, "backslashreplace")
            style = BOLD if style == ALARM and not _terminal.wants_colour(1) else style
            parts.append(f"\x1b[{row}H\x1b[{style}m{fit(shown.decode(encoding), columns)}\x1b[0m")
        if (text := "".join(parts)) != self._drawn:
            self._drawn = text
            self._write(text)

    def _act_on(self, numbers: set[int]) -> None:
        if fatal := numbers.intersection(_FATAL):
            self.is_over, self.fatal_signal = True, min(fatal)
            return
        if signal.SIGTSTP in numbers:
            self._give_back()
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, _only_wake)
        if numbers & {
            signal.SIGTSTP,
            signal.SIGCONT,
        }:  # after SIGSTOP too, a shell resets the modes
            self._take()
        self._drawn = ""

    def _take(self) -> None:
        try:
            termios.tcdrain(0)  # in the background this stops us, before we read the shell's modes
            modes = termios.tcgetattr(0)
            self._modes = self._modes or termios.tcgetattr(0)
            modes[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
            modes[_CONTROL_CHARACTERS][termios.VMIN] = 1
            modes[_CONTROL_CHARACTERS][termios.VTIME] = 0
            termios.tcsetattr(0, termios.TCSANOW, modes)
        except termios.error:  # the terminal has gone, or we were killed in the background
            self.is_over = True
            return
        self._write(_ENTER)

    def _give_back(self) -> None:
        if modes := self._modes:
            self._modes = None
            self._write(_LEAVE)
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, modes)

    def _write(self, text: str) -> None:
        data = text.encode(sys.stdout.encoding)
        try:
            while data:
                data = data[os.write(1, data) :]
        except OSError:
            self.is_over = True


def _only_wake(*_: object) -> None:
    """The signal's number goes to the wake-up descriptor."""


def fit(text: str, columns: int) -> str:
    """Printable text, cut or padded to that many of a terminal's cells."""
    if text.isascii():
        return text[:columns].ljust(columns)
    used = 0
    for index, char in enumerate(text):
        is_mark = unicodedata.category(char) in ("Mn", "Me")
        width = 0 if is_mark else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        if used + width > columns:
            text = text[:index]
            break
        used += width
    return text + " " * (columns - used)
