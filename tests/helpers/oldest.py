"""A pytest plugin for `make test-oldest`: adds what our tests use and the oldest libraries lack."""

import asyncio

import uvloop


def run(main):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main)


uvloop.run = run  # new in 0.18
