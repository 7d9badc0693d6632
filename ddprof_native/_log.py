"""Messages from the Python side, through the extension's logger so that one level rules both."""

from . import _native
from ._config.settings import LOG_LEVELS, Settings

_said: set[str] = set()


def apply(settings: Settings) -> None:
    """Sets the level from `settings`, then gives their warnings."""
    _native.set_log_level(LOG_LEVELS.index(settings.values["log_level"]))
    for warning in settings.warnings:
        once("warning", warning)


def once(level: str, message: str) -> None:
    """Writes `message` to stderr, unless this process has already done so."""
    if message not in _said:
        _said.add(message)
        _native.log(LOG_LEVELS.index(level), message.encode(errors="replace").decode())
