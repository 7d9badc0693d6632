"""A pytest plugin for `make test-oldest`: adds what our tests use and the oldest libraries lack."""

import asyncio
import functools

import uvloop
from anyio._backends import _asyncio as anyio_backend


def run(main):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main)


uvloop.run = run  # new in 0.18
# Under asyncio.run() it never stops its workers, and pytest would wait for them at its exit.
anyio_backend.Thread = functools.partial(anyio_backend.Thread, daemon=True)
