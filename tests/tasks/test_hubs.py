"""Under gevent and eventlet each greenlet is a task: it waits, runs and stalls under its own id."""

import pytest
from children import observe, own_chains
from sampling import cpu, label_values, share, wall

pytestmark = pytest.mark.interpreter

LIBRARIES = {
    "gevent": "from gevent import Greenlet, getcurrent, sleep, spawn\njoin = Greenlet.join\n",
    "eventlet": """
import warnings; warnings.simplefilter("ignore")
from eventlet import getcurrent, sleep, spawn
def join(thread): thread.wait()
""",
}
PATCHED = {
    "patched gevent": "from gevent import monkey; monkey.patch_all()\n" + LIBRARIES["gevent"],
    "patched eventlet": LIBRARIES["eventlet"] + "import eventlet; eventlet.monkey_patch()\n",
}
HUBS = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES.keys())

SLEEPERS = """
def query():
    sleep(1000)

def rows():
    yield query()

def view(number):
    with ddprof_native.labels(number=number):
        list(map(lambda _: next(rows()), [0]))  # through C, and through a generator

def keep_turning(recording, count=25):
    for _ in until(after_ticks(recording, count)):
        sleep(0.002)
"""
VIEW = ("view", "<lambda>", "rows", "query")


def of_greenlet(profile, identity):
    return profile.filter(labels={"task id": identity})


@pytest.mark.parametrize(
    "library", (LIBRARIES | PATCHED).values(), ids=(LIBRARIES | PATCHED).keys()
)
def test_greenlets_older_than_the_profiler_each_wait_with_their_own_labels(tmp_path, library):
    source = """
sleepers = [spawn(view, number) for number in range(20)]
sleep(0.01)
import gc
if "t" not in sys.abiflags:  # a free-threaded build hides frozen objects from us
    gc.freeze()
with Timed() as timed:
    keep_turning(timed.recording)
facts = {"ids": list(map(id, sleepers)), "main": id(getcurrent())}
"""
    seen = observe(tmp_path, SLEEPERS + source, library)

    for number, identity in enumerate(seen.facts["ids"]):
        own = of_greenlet(seen.profile, identity)
        assert own_chains(own) == {VIEW}
        assert label_values(own, "number") == {str(number)}
        assert label_values(own, "thread state") == {"awaiting"}
        seen.check_lasts_throughout(own)
    assert label_values(seen.profile, "task id") == {*seen.facts["ids"], seen.facts["main"], None}
    main = of_greenlet(seen.profile, seen.facts["main"])
    assert label_values(main, "task name") == {"main greenlet"}
    assert 0.8 * seen.least_ns < wall(main) <= 1.02 * seen.most_ns
    seen.check_lasts_throughout(seen.profile.filter(awaiting=False))


@HUBS
def test_a_library_that_is_imported_later_has_its_greenlets_timed(tmp_path, library):
    source = f"""
def request():
    began = time.monotonic_ns()
    keep_turning(timed.recording, 200)
    facts["waited"] = facts.get("waited", 0) + time.monotonic_ns() - began

with Timed() as timed:
    exec({library!r})
    for each in [spawn(request) for _ in range(5)]:
        join(each)
    keep_turning(timed.recording, 100)
"""
    seen = observe(tmp_path, SLEEPERS + source)

    requests = seen.profile.filter(function="request")
    assert wall(requests) == pytest.approx(seen.facts["waited"], rel=0.1)
    assert len(label_values(requests, "task id") - {None}) == 5
    main = seen.profile.filter(labels={"task name": "main greenlet"}, awaiting=True)
    assert wall(main) > seen.facts["waited"] / 5


@HUBS
def test_each_threads_hub_has_its_own_greenlets(tmp_path, library):
    source = """
import threading

def serve(number):
    spawn(view, number)
    sleep(0.01)
    ready.release()
    sleep(1000)

def start(number):
    threading.Thread(target=serve, args=[number], name=str(number), daemon=True).start()
    ready.acquire()

ready = threading.Semaphore(0)
if "gevent" in sys.modules:  # eventlet does not say which thread a hub is on
    start(0)
with Timed() as timed:
    start(1), start(2)
    burn_ticks(timed.recording)
facts["threads"] = ["0"] * ("gevent" in sys.modules) + ["1", "2"]
"""
    views = (seen := observe(tmp_path, SLEEPERS + source, library)).profile.filter(function="query")

    pairs = {(s.labels["number"], s.labels["thread name"]) for s in views.samples}
    assert pairs == {(name, name) for name in seen.facts["threads"]}


@HUBS
def test_a_greenlet_that_holds_up_the_hub_is_a_stall_and_one_that_yields_is_not(tmp_path, library):
    source = """
def blocks():
    time.sleep(0.3)

def computes():
    burn(0.3)

def yields():
    for _ in range(300):
        burn(0.001)
        sleep(0)

with Timed(stall_threshold=0.15, memory=True) as timed:
    for function in blocks, computes, yields:
        each = spawn(function)
        each.name = function.__name__
        join(each)
    sleep(0.3)
"""
    profile = observe(tmp_path, source, library).profile.filter(awaiting=False)

    def is_stalled(sample):
        return "loop stall" in sample.labels

    for name in "blocks", "computes", "yields":
        own = profile.filter(function=name)
        assert own_chains(own) == {(name,)}
        assert share(own, lambda s, name=name: s.labels.get("task name") == name) > 0.99
        assert share(own, is_stalled) == pytest.approx(int(name != "yields"), abs=0.1)
    assert cpu(profile.filter(labels={"task name": "computes"})) == pytest.approx(3e8, rel=0.3)
    assert not any(is_stalled(s) for s in profile.samples if "task id" not in s.labels)


def test_a_plain_greenlet_stands_on_the_one_that_the_hub_has_let_run(tmp_path):
    source = """
from greenlet import greenlet

def inner():
    burn_ticks(timed.recording)

def outer():
    greenlet(inner).switch()

with Timed() as timed:
    join(each := spawn(outer))
facts["id"] = id(each)
"""
    seen = observe(tmp_path, source, LIBRARIES["gevent"])

    inner = seen.profile.filter(function="inner")
    assert own_chains(inner) == {("outer", "inner")}
    assert label_values(inner, "task id") == {seen.facts["id"]}
    assert not seen.profile.filter(function="outer", awaiting=True).filter(function="inner").samples


def test_a_loop_inside_a_greenlet_lends_its_tasks_no_other_greenlets_frames(tmp_path):
    source = """
import asyncio

async def park():
    await asyncio.Event().wait()

def run_loop():
    asyncio.run(park())

def other():
    for _ in until(after_ticks(timed.recording, 100)):
        burn(0.002)
        sleep(0)

with Timed() as timed:
    spawn(run_loop)
    sleep(0.05)
    join(spawn(other))
"""
    profile = observe(tmp_path, source, PATCHED["patched gevent"]).profile

    assert own_chains(profile.filter(function="other")) == {("other",)}
    assert not any("other" in chain for chain in own_chains(profile.filter(function="park")))


def test_a_forked_child_finds_the_greenlets_that_it_inherits(tmp_path):
    source = """
import os
sleeper = spawn(view, 0)
sleep(0.01)
if pid := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
with Timed() as timed:
    keep_turning(timed.recording)
"""
    seen = observe(tmp_path, SLEEPERS + source, LIBRARIES["gevent"])

    seen.check_lasts_throughout(seen.profile.filter(function="query"))


def test_a_child_of_a_profiled_process_has_the_greenlets_that_it_inherits(tmp_path):
    source = """
import os
with ddprof_native.record() as recording:
    sleeper = spawn(view, 0)
    def wait_often():
        while True:
            sleep(0)
    busy = [spawn(wait_often) for _ in range(1000)]
    keep_turning(recording, 300)  # for more waits than a log holds
    import gevent; gevent.killall(busy)
    if pid := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    with Timed() as timed:
        keep_turning(timed.recording)
"""
    first = "import warnings; warnings.simplefilter('ignore')\n" + LIBRARIES["gevent"]
    seen = observe(tmp_path, SLEEPERS + source, first)

    seen.check_lasts_throughout(seen.profile.filter(function="query"))
    assert seen.profile.filter(function="keep_turning", awaiting=True).samples


def test_greenlets_that_wait_again_at_the_same_depth_are_seen_to_have_moved(tmp_path):
    source = """
from gevent.event import Event

def first():
    go.wait()

def other():
    never.wait()

def work():
    first()
    other()

go, never = Event(), Event()
greenlets = [spawn(work) for _ in range(3000)]
sleep(0.01)
with Timed() as timed:
    keep_turning(timed.recording, 700)
    go.set()
    sleep(0.01)
    began = time.monotonic_ns()
    keep_turning(timed.recording, 300)
    facts["other"] = time.monotonic_ns() - began
"""
    seen = observe(tmp_path, SLEEPERS + source, LIBRARIES["gevent"])

    assert wall(seen.profile.filter(function="other")) / 3000 > 0.9 * seen.facts["other"]
    assert (
        wall(seen.profile.filter(function="first")) / 3000
        < seen.most_ns - 0.9 * seen.facts["other"]
    )


def test_a_hub_that_has_been_freed_is_not_followed(tmp_path):
    source = """
import gc, gevent, weakref
with Timed(memory=True) as timed:
    sleep(0.01)
    gevent.wait()
    hub = weakref.ref(gevent.get_hub())
    hub().destroy(destroy_loop=True)
    gc.collect()
    word = (1 << 20).to_bytes(8, "little")
    kept = [word * (3 + number % 5) for number in range(300_000)]
    burn_ticks(timed.recording)
facts["is_freed"] = hub() is None
"""
    seen = observe(tmp_path, source, LIBRARIES["gevent"])

    assert seen.facts["is_freed"]
    assert label_values(seen.profile.filter(function="burn_ticks"), "task id") == {None}
