"""One of many idle tasks that begins a brief wait is seen at once, long before its page's turn."""

import json
import textwrap

import pytest
from sampling import label_values, wall
from support import WITH_HELPERS, run_code

from ddprof_native import Profile

pytestmark = pytest.mark.interpreter

PRELUDE = """
import json, random, time, warnings
warnings.simplefilter("ignore")
import ddprof_native
from support import until

profiler = ddprof_native.Profiler(output_prefix="p", rate=200, max_overhead=0)
chosen, woken = random.Random(1).sample(range(10_000), 12), []

def ticks(count):
    goal = profiler.stats()["ticks"] + count
    return until(lambda: profiler.stats()["ticks"] >= goal)

def brief_wait(number):
    # Counts from the wait's start, as the thread can be held up for many ticks before that.
    yield from until(lambda: len(woken) > chosen.index(number))
    yield from ticks(10)
"""

GREENLETS = """
near, far = socketpair()
messages = Queue()

def brief():
    {wait}

def connection(wake):
    wake.wait()
    woken.append(id(getcurrent()))
    brief()
    Event().wait()

wakes = [Event() for _ in range(10_000)]
greenlets = [spawn(connection, wake) for wake in wakes]
started = Event()
spawn(getattr(started, SET))  # they start in order
started.wait()
with profiler:
    for number in chosen:
        for _ in ticks(4):
            sleep(0.005)
        getattr(wakes[number], SET)()
        for _ in brief_wait(number):
            sleep(0.005)
        {release}
    sleep(0.01)
print(json.dumps(woken))
"""

HUBS = {
    "gevent": """
from gevent import getcurrent, sleep, spawn
from gevent.event import Event
from gevent.queue import Queue
from gevent.socket import socketpair
SET = "set"
""",
    "eventlet": """
import socket
from eventlet import Event, Queue, getcurrent, sleep, spawn
from eventlet.greenio import GreenSocket
socketpair = lambda: map(GreenSocket, socket.socketpair())
SET = "send"
""",
}

WAITS = {
    "sleep": {"wait": "for _ in ticks(10): sleep(0.02)", "release": "pass"},
    "socket": {"wait": "near.recv(1)", "release": "far.send(b'x')"},
    "queue": {"wait": "messages.get()", "release": "messages.put(None)"},
}

TASKS = """
import anyio

async def brief(release):
    await release.wait()

async def connection(wake, release):
    await wake.wait()
    woken.append(anyio.get_current_task().id)
    await brief(release)
    await anyio.sleep(float("inf"))

async def main():
    events = [(anyio.Event(), anyio.Event()) for _ in range(10_000)]
    async with anyio.create_task_group() as group:
        for pair in events:
            group.start_soon(connection, *pair)
        await anyio.wait_all_tasks_blocked()
        with profiler:
            for number in chosen:
                for event, pause in zip(events[number], (ticks(4), brief_wait(number))):
                    for _ in pause:
                        await anyio.sleep(0.005)
                    event.set()
        print(json.dumps(woken), flush=True)
        import os; os._exit(0)  # cancelling them all takes seconds

anyio.run(main, backend="{backend}")
"""


def check_each_brief_wait_is_seen(source, folder):
    woken = json.loads(run_code(PRELUDE + source, cwd=folder, env=WITH_HELPERS).stdout)

    seen = label_values(Profile.load(folder).filter(function="brief", awaiting=True), "task id")
    assert [each in seen for each in woken] == [True] * 12


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("hub", HUBS)
def test_a_greenlet_is_seen_at_once(hub, wait, tmp_path):
    check_each_brief_wait_is_seen(HUBS[hub] + GREENLETS.format(**WAITS[wait]), tmp_path)


def test_so_is_one_whose_library_is_imported_under_a_profiler(tmp_path):
    imports = "with ddprof_native.record():" + textwrap.indent(HUBS["eventlet"], "    ")
    check_each_brief_wait_is_seen(imports + GREENLETS.format(**WAITS["queue"]), tmp_path)


def test_greenlets_that_begin_a_wait_unnoted_and_at_the_same_depth_are_found(tmp_path):
    source = """
def first():
    go.wait()

def other():
    never.wait()

def connection(moves):
    if moves:
        first()
        other()
    never.wait()

go, never = Event(), Event()
greenlets = [spawn(connection, number % 100 == 0) for number in range(10_000)]
spawn(int).join()
with profiler:
    for _ in ticks(300):
        sleep(0.005)
    go.set()
    began = time.monotonic_ns()
    for _ in ticks(400):
        sleep(0.005)
    print(time.monotonic_ns() - began)
"""
    result = run_code(PRELUDE + HUBS["gevent"] + source, cwd=tmp_path, env=WITH_HELPERS)

    each = wall(Profile.load(tmp_path).filter(function="other")) / 100
    assert each == pytest.approx(int(result.stdout), rel=0.25)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_task_is_seen_at_once(backend, tmp_path):
    check_each_brief_wait_is_seen(TASKS.format(backend=backend), tmp_path)
