"""A request that has outlasted its peers is seen at every tick, however many tasks are busy."""

import json

import pytest
from sampling import wall
from support import WITH_HELPERS, run_code

from ddprof_native import Profile

pytestmark = pytest.mark.interpreter

TICKS = 6  # of each wait, which is fewer than lie between two visits to so many busy tasks

PRELUDE = f"""
import contextlib, json, os, time, warnings
warnings.simplefilter("ignore")
import ddprof_native
from ddprof_native import _native
from support import until

profiler = ddprof_native.Profiler(output_prefix="p", rate=200, max_overhead=0)
waiting = []

@contextlib.contextmanager
def request(name):
    current = _native.Request()
    current.name(name)
    token = _native.REQUEST.set(current)
    yield current.id
    current.end()
    _native.REQUEST.reset(token)

def ticks(count={TICKS}):
    goal = profiler.stats()["ticks"] + count
    return until(lambda: profiler.stats()["ticks"] >= goal)

def finish(number):
    profiler.stop()
    print(json.dumps(number), flush=True)
    os._exit(0)

for name in ["GET /slow", "GET /stream"] * 100:
    with request(name):
        pass
"""

# With `await` taken out, and other names in front, this also runs as greenlets.
PROGRAM = """
async def released():
    waiting.append(event := Event())
    await event.wait()

async def first(): await released()
async def second(): await released()
async def child(): await released()
async def last(): await released()

async def nested(depth):
    await (nested(depth - 1) if depth else sleep(0.08))

async def client():
    while True:
        with request("GET /short"):
            await nested(20)  # so that visits are dear, and therefore rare

async def stream():
    with request("GET /stream"):
        await Event().wait()

async def slow():
    with request("GET /slow") as number:
        await first()
        await second()
        await children()
        await last()
    finish(number)

async def release_all(spawn):
    for function in [stream] * 100 + [client] * 800:
        spawn(function)
    for _ in ticks():
        await sleep(0.005)
    spawn(slow)
    for count in 1, 1, CHILDREN, 1:
        for _ in until(lambda: len(waiting) == count):
            await sleep(0.001)
        for _ in ticks():
            await sleep(0.005)
        while waiting:
            waiting.pop().set()
    await Event().wait()

profiler.start()
"""

TASKS = """
import anyio
from anyio import Event, sleep
CHILDREN = 6

async def children():
    {children}

async def main():
    async with anyio.create_task_group() as group:
        await release_all(group.start_soon)

anyio.run(main, {backend})
"""

GATHER = "import asyncio; await asyncio.gather(*(child() for _ in range(CHILDREN)))"
GROUP = """async with anyio.create_task_group() as group:
        for _ in range(CHILDREN):
            group.start_soon(child)"""

GREENLETS = """
from gevent import sleep, spawn
from gevent.event import Event
CHILDREN = 1
children = child
release_all(spawn)
"""

SOURCES = {
    "asyncio": PROGRAM + TASKS.format(children=GATHER, backend=""),
    "uvloop": PROGRAM + TASKS.format(children=GROUP, backend="backend_options={'use_uvloop': 1}"),
    "trio": PROGRAM + TASKS.format(children=GROUP, backend="backend='trio'"),
    "gevent": PROGRAM.replace("async ", "").replace("await ", "") + GREENLETS,
}


@pytest.mark.parametrize("library", SOURCES)
def test_each_wait_has_the_id_and_its_place_beside_busy_requests_and_streams(library, tmp_path):
    source = PRELUDE + SOURCES[library]
    number = json.loads(run_code(source, cwd=tmp_path, env=WITH_HELPERS).stdout)

    waits = Profile.load(tmp_path).filter(labels={"request id": number}, awaiting=True)
    ends = []
    for function in "first", "second", "child", "last":
        samples = waits.filter(function=function).samples
        ends.append(min(sample.labels["end_timestamp_ns"] for sample in samples))
        ticks = dict.fromkeys((sample.labels["task id"] for sample in samples), 0)
        for sample in samples:
            ticks[sample.labels["task id"]] += sample.values["wall-samples"]
        assert len(ticks) == (6 if function == "child" and library != "gevent" else 1)
        assert min(ticks.values()) >= TICKS // 2, function
    assert ends == sorted(ends)


# No log has a wait for a future that exists already, so the idle tasks stay idle.
CONNECTIONS = """
import asyncio

async def connection(name, data, reply):
    await data
    with request(name):
        await reply

async def nested(depth):
    await (nested(depth - 1) if depth else asyncio.sleep(0.08))

async def client():
    while True:
        await nested(20)

async def pass_ticks(count=6):
    for _ in ticks(count):
        await asyncio.sleep(0.001)

async def main():
    data, reply, spawn = asyncio.Future(), asyncio.Future(), asyncio.create_task
    tasks = [spawn(client()) for _ in range(800)]
    for i in range(4000):
        wait = asyncio.sleep(3600) if i % 200 else connection("GET /slow", data, reply)
        tasks.append(spawn(wait))
    await asyncio.sleep(0)
    profiler.start()
    with request("GET /new"):  # so that the next is not slow
        await pass_ticks(80)
    tasks.append(spawn(connection("GET /new", data, reply), name="new"))
    await pass_ticks()
    shortly_before = time.time_ns()
    await pass_ticks()
    data.set_result(None)
    await pass_ticks()
    finish(shortly_before)

asyncio.run(main())
"""


def test_a_request_gets_none_of_the_time_before_it_though_its_task_went_unseen(tmp_path):
    shortly_before = json.loads(
        run_code(PRELUDE + CONNECTIONS, cwd=tmp_path, env=WITH_HELPERS).stdout
    )

    waits = Profile.load(tmp_path).filter(function="connection", awaiting=True)
    own = [sample for sample in waits.samples if "request id" in sample.labels]
    ends = [sample.labels["end_timestamp_ns"] for sample in own]
    assert len({sample.labels["request id"] for sample in own}) == 21
    for sample, end in zip(own, ends, strict=True):
        assert end - sample.values["wall-time"] > shortly_before, sample.labels
    were_idle = waits.filter(labels={"trace endpoint": "GET /slow"})
    assert wall(were_idle) / 20 < max(ends) - shortly_before


STOPPED_LOOP = """
import asyncio

def pass_ticks(count):
    for _ in ticks(count):
        time.sleep(0.001)

async def serve():
    with request("GET /left"):
        await asyncio.Future()

with request("GET /left"):  # so that the next becomes slow while the loop sleeps
    time.sleep(0.04)
loop = asyncio.new_event_loop()
task = loop.create_task(serve())
profiler.start()
loop.call_later(0.1, loop.stop)
loop.run_forever()
stopped_at = profiler.stats()["ticks"]
pass_ticks(30)
finish(stopped_at)
"""


def test_a_slow_request_awaits_nothing_once_its_loop_has_stopped(tmp_path):
    stopped_at = json.loads(run_code(PRELUDE + STOPPED_LOOP, cwd=tmp_path, env=WITH_HELPERS).stdout)

    waits = Profile.load(tmp_path).filter(function="serve", awaiting=True)
    assert waits.total("wall-samples") < stopped_at + 15
