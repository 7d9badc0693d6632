"""Logs from Python through the extension's logger, so that one log level applies to both."""

from . import _native

INFO, WARNING, ERROR = 1, 2, 3  # as the extension numbers them

_logged: set[str] = set()


def configure(level: int, warnings: list[str]) -> None:
    """Sets the log level, then logs the warnings that came up while the settings were read."""
    _native.set_log_level(level)
    for message in warnings:
        once(WARNING, message)


def once(level: int, message: str) -> None:
    """Writes `message` to stderr, unless this process has already done so."""
    if message not in _logged:
        _logged.add(message)
        _native.log(level, message.encode(errors="replace"))
