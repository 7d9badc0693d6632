"""Starts a recorder on behalf of a public entry point."""

from . import _engine
from ._errors import ProfilerError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._native import Recorder


def start(**keywords: "Any") -> "Recorder":
    """As `_engine.start`, but fails with ProfilerError."""
    try:
        return _engine.start(**keywords)
    except (OSError, RuntimeError) as error:
        raise ProfilerError(f"cannot start profiling: {error}") from error
