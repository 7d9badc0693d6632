"""Imports and uses real libraries, prints two counts of their exceptions, and fails if they differ.

The other count knows nothing of tracebacks. It keeps each object that sys.settrace shows it.
"""

import contextlib
import sys
import threading
from collections import Counter

import ddprof_native


def use_sqlalchemy():
    import sqlalchemy as sql

    with sql.create_engine("sqlite://").connect() as connection:
        connection.execute(sql.text("create table t (a unique)"))
        for number in range(100):
            with contextlib.suppress(sql.exc.IntegrityError):
                connection.execute(sql.text("insert into t values (:a)"), {"a": number % 10})
            hasattr(connection.execute(sql.text("select a from t")).first(), "absent")


def use_starlette():
    import asyncio

    import httpx
    from starlette.applications import Starlette
    from starlette.routing import Route

    async def main():
        app = Starlette(routes=[Route("/{n}", lambda request: int(request.path_params["n"]) / 0)])
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            for path in ("/1", "/x", "/a/b") * 20:
                await client.get(path)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.sleep(60), 0.0001)

    asyncio.run(main())


def use_trio():
    import trio

    async def fails():
        await trio.sleep(0)
        raise LookupError

    async def main():
        for _ in range(30):
            with contextlib.suppress(ExceptionGroup):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(trio.sleep_forever)
                    nursery.start_soon(fails)

    trio.run(main)


def use_the_standard_library():
    import decimal
    import ipaddress
    import json
    import pathlib
    import tomllib
    import uuid

    parsers = decimal.Decimal, ipaddress.ip_address, json.loads, tomllib.loads, uuid.UUID
    for word in ("1", "::1", "a = [", "{") * 30:
        pathlib.Path(__file__, word).exists()
        for parse in parsers:
            with contextlib.suppress(ValueError, ArithmeticError):
                parse(word)


def name_of(kind):
    name = kind.__qualname__.rpartition("<locals>.")[2]
    return name if kind.__module__ == "builtins" else f"{kind.__module__}.{name}"


seen = {}


def trace(frame, event, argument):
    frame.f_trace_lines = False
    if event == "exception":
        seen[id(argument[1])] = argument[1]
    return trace


with ddprof_native.record(exceptions=True) as recording:
    threading.settrace(trace)
    sys.settrace(trace)
    for use in (use_sqlalchemy, use_starlette, use_trio, use_the_standard_library):
        use()
    sys.settrace(None)

ends = (StopIteration, StopAsyncIteration, GeneratorExit)
theirs = Counter(name_of(type(each)) for each in seen.values() if not isinstance(each, ends))
ours = Counter()
for sample in recording.profile.samples:
    ours[sample.labels.get("exception type")] += sample.values["exception-samples"]
for name in theirs | +ours:
    print(f"{ours[name]:6} {theirs[name]:6} {name}")
print(f"{ours.total():6} {theirs.total():6} in all")
assert theirs.total() > 2000 and len(theirs) > 15
assert abs(ours.total() - theirs.total()) <= 0.01 * theirs.total()
assert all(abs(ours[name] - theirs[name]) <= 0.05 * theirs[name] + 1 for name in ours | theirs)
