"""The pytest fixtures.

pytest loads this in every run of every project that has us installed, so each fixture imports
what it needs only when a test asks for it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._loopback_agent import LoopbackAgent
    from ._recording import Recording


@pytest.fixture
def ddprof() -> "Iterator[Recording]":
    """Records the test, on every thread. `ddprof.stop()` returns the Profile."""
    from ._recording import record

    with record() as recording:
        yield recording


@pytest.fixture
def ddprof_agent() -> "Iterator[LoopbackAgent]":
    """A Datadog Agent on loopback, with `.url`, `.wait(count=1, timeout=10)` and `.uploads`.

    It parses each upload in full, and a malformed one fails the test.
    """
    from ._loopback_agent import LoopbackAgent

    with LoopbackAgent() as agent:
        yield agent
