"""Cycles of waits are labelled, and said once. Waits that can still end are not."""

import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from locking import HOLD, functions
from processes import started
from support import WITH_HELPERS, messages, program, run_code

from ddprof_native import Profile

pytestmark = pytest.mark.interpreter

# Each case is a function, which leaves its threads behind. All run at once, in one process.
CASES = """
import asyncio, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import ddprof_native

def start(name, target, *arguments):
    thread = threading.Thread(target=target, args=arguments, name=name, daemon=True)
    thread.start()
    return thread

def in_loop(main):
    start(main.__name__, asyncio.run, main())

def spawn(name, coroutine, kept=[]):
    kept.append(asyncio.create_task(coroutine, name=name))
    return kept[-1]

def two_locks():
    accounts, ledger, both = threading.Lock(), threading.RLock(), threading.Barrier(2)
    def pay():
        with accounts:
            both.wait()
            with ledger: pass
    def audit():
        with ledger:
            both.wait()
            accounts.acquire()
    def bystander():
        while not accounts.locked(): time.sleep(0.001)
        with accounts: pass
    start("pay", pay), start("audit", audit), start("bystander", bystander)

def own_lock():
    lock = threading.Lock()
    def again():
        with lock:
            with lock: pass
    start("again", again)

def join():
    lock = threading.Lock()
    def child():
        with lock: pass
    def parent():
        with lock:
            start("child", child).join()
    start("parent", parent)

def own_queue():
    pool, both = ThreadPoolExecutor(2, "starved"), threading.Barrier(2)
    def job():
        both.wait()
        pool.submit(int).result()
    pool.submit(job), pool.submit(job)

def running_jobs():
    pool, futures, ready = ThreadPoolExecutor(3, "mutual"), [], threading.Event()
    def job(other):
        ready.wait()
        futures[other].result()
    futures += [pool.submit(job, 1), pool.submit(job, 0)]
    ready.set()

async def await_cycle():
    async def wait_for(other):
        await tasks[other]
    tasks = [spawn("ping", wait_for(1)), spawn("pong", wait_for(0))]
    await asyncio.Future()

async def task_locks():
    async def take(first, second):
        async with first:
            await asyncio.sleep(0)
            async with second: pass
    a, b = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(spawn("ab", take(a, b)), spawn("ba", take(b, a)))

async def blocked_loop():
    lock = threading.Lock()
    async def across_await():
        with lock:
            await asyncio.sleep(0.01)
    await asyncio.gather(spawn("holder", across_await()), spawn("blocker", across_await()))

def timeouts():
    a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
    def take(first, second, timeout):
        with first:
            both.wait()
            second.acquire(timeout=timeout)
    start("patient", take, a, b, -1), start("impatient", take, b, a, 600)

def free_worker():
    pool, never = ThreadPoolExecutor(2, "slow"), threading.Event()
    pool.submit(never.wait)
    pool.submit(lambda: pool.submit(int).result())

def signalled():
    lock = threading.Lock()
    lock.acquire()
    start("signalled", lock.acquire)
    start("signalled too", lambda: lock.acquire())

def semaphores():
    semaphore = threading.Semaphore()
    def twice():
        with semaphore, semaphore: pass
    start("twice", twice)

async def task_timeouts():
    async def take(first, second):
        async with first:
            await asyncio.sleep(0)
            async with second: pass
    a, b = asyncio.Lock(), asyncio.Lock()
    spawn("no limit", take(a, b))
    await spawn("limit", asyncio.wait_for(take(b, a), 600))

def begin(*cases):
    for case in cases:
        in_loop(case) if case.__code__.co_flags & 0x80 else case()
"""

CYCLES = {
    (
        "audit",
        "pay",
    ): 'thread "pay" in .*pay .<string>:\\d+. waits for ledger, held by thread "audit"',
    ("again",): "waits for lock, held by itself",
    ("child", "parent"): 'waits for thread "child" to end',
    ("starved_0", "starved_1"): "waits for a queued job, and no worker of its pool is free",
    ("mutual_0", "mutual_1"): 'waits for the job that thread "mutual_1" is running',
    ("ping", "pong"): 'task "ping" in .* awaits task "pong"',
    ("ab", "ba"): 'task "ab" in .* waits for second, held by task "ba"',
    ("blocker", "holder"): 'needs its event loop, which thread "blocked_loop" blocks',
}


def members(profile):
    found = {}
    for sample in profile.samples:
        if number := sample.labels.get("deadlock"):
            name = sample.labels.get("task name") or sample.labels["thread name"]
            found.setdefault(number, set()).add(name)
    return sorted(tuple(sorted(names)) for names in found.values())


def with_cases(source):
    return CASES + textwrap.dedent(source)


@pytest.fixture(scope="module", params=["before", "after"])
def stuck(request, tmp_path_factory):
    """The profile and the messages, with the recording begun before the cycles form or after."""
    saved = tmp_path_factory.mktemp("stuck") / "profile.pprof"
    source = f"""
        from sampling import wait_ticks
        def begin_all():
            begin(timeouts, free_worker, signalled, semaphores, task_timeouts)
            begin(two_locks, own_lock, join, own_queue, running_jobs)
            begin(await_cycle, task_locks, blocked_loop)
        if {request.param == "after"}:
            begin_all()
        with ddprof_native.record() as recording:
            if {request.param == "before"}:
                begin_all()
            wait_ticks(recording, 2000)
        recording.profile.save({str(saved)!r})
        os._exit(0)
    """
    result = run_code(with_cases(source), env=WITH_HELPERS)
    return Profile.load(saved), messages(result.stderr)


def test_the_members_of_each_cycle_share_a_number_and_nobody_else_has_one(stuck):
    assert members(stuck[0]) == sorted(CYCLES)


def test_each_cycle_is_said_once(stuck):
    assert len(stuck[1]) == len(CYCLES)
    for pattern in CYCLES.values():
        assert sum(bool(re.search(pattern, line)) for line in stuck[1]) == 1, pattern


@pytest.mark.parametrize(
    "how", ["ddprof_native.record()", "ddprof_native.Profiler(output_prefix='p')"]
)
def test_a_program_that_never_ends_is_told_at_once(how, tmp_path):
    source = f"""
        import threading, ddprof_native
        lock = threading.Lock()
        with {how}, lock, lock:
            pass
    """
    with started(sys.executable, "-c", program(source), cwd=tmp_path) as process:
        assert re.match(
            f'ddprof-native: deadlock in process {process.pid}: thread "MainThread" in <module> '
            r"\(<string>:\d+\) waits for lock, held by itself$",
            process.stderr.readline(),
        )


def test_the_same_deadlock_again_is_labelled_but_not_said_again(tmp_path):
    source = """
        from sampling import wait_ticks
        with ddprof_native.record() as recording:
            begin(own_lock, own_lock, own_lock)
            wait_ticks(recording, 1000)
        recording.profile.save("p.pprof")
    """
    result = run_code(with_cases(source), env=WITH_HELPERS, cwd=tmp_path)
    assert members(Profile.load(tmp_path / "p.pprof")) == [("again",)] * 3
    [message] = messages(result.stderr)
    assert re.search(r'thread "again" \(\d+\) in ', message)


# Each can still end, or be ended, from outside what looks like a cycle.
LOOKALIKES = """
import contextlib, warnings
import anyio, asgiref.timeout, gevent, gevent.thread
from sampling import wait_ticks
warnings.simplefilter("ignore")

async def enter(lock):
    async with lock: pass

async def enter_twice():
    lock = asyncio.Lock()
    async with lock:
        await enter(lock)

async def host_awaits_event():
    lock = asyncio.Lock()
    async with asyncio.TaskGroup() as group, lock:
        group.create_task(enter(lock))
        await asyncio.Event().wait()

async def host_awaits_stream():
    lock, (sender, receiver) = asyncio.Lock(), anyio.create_memory_object_stream()
    async with anyio.create_task_group() as group, lock:
        group.start_soon(enter, lock)
        await receiver.receive()

async def results_time_out():
    lock = asyncio.Lock()
    async with lock:
        for result in asyncio.as_completed([enter(lock)], timeout=600):
            await result

async def asgiref_times_out():
    async with asgiref.timeout.timeout(600):
        await enter_twice()

async def second_parent_times_out():
    child = spawn("child", enter_twice())
    async def first_parent():
        await child
    spawn("first parent", first_parent())
    await asyncio.sleep(0)
    await asyncio.wait_for(child, 600)

async def running_host_times_out():
    async def host():
        async with asyncio.timeout(600), asyncio.TaskGroup() as group:
            group.create_task(enter_twice())
            await asyncio.sleep(0)
            time.sleep(600)
    await host()

def greenlet_times_out():
    def twice(lock):
        with lock, lock: pass
    start("greenlet", lambda: gevent.with_timeout(600, twice, gevent.thread.LockType()))

def take_and_wait_for(lock):
    taken = threading.Event()
    def keeper():
        lock.acquire()
        taken.set()
        threading.Event().wait()
    def child():
        with lock: pass
    start("keeper", keeper), taken.wait(), start("child", child).join()

def released_in_block():
    def lend(lock):
        with lock:
            lock.release()
            try:
                take_and_wait_for(lock)
            finally:
                lock.acquire()
    start("lender", lend, threading.Lock()), start("lender", lend, threading.RLock())

def released_by_callee():
    def unlocked(lock):
        lock.release()
        take_and_wait_for(lock)
        lock.acquire()
    def caller(lock):
        with lock:
            unlocked(lock)
    start("caller", caller, threading.Lock())

def released_by_manager():
    @contextlib.contextmanager
    def unlocked(lock):
        lock.release()
        yield
        lock.acquire()
    def lend(lock):
        with lock, unlocked(lock):
            take_and_wait_for(lock)
    start("lender", lend, threading.Lock())
"""


def test_waits_that_only_look_like_cycles_are_not_deadlocks(tmp_path):
    for library in ("anyio", "asgiref", "gevent"):
        pytest.importorskip(library)
    source = """
        with ddprof_native.record() as recording:
            begin(host_awaits_event, host_awaits_stream, results_time_out, asgiref_times_out)
            begin(second_parent_times_out, running_host_times_out, greenlet_times_out)
            begin(released_in_block, released_by_callee, released_by_manager, own_lock)
            wait_ticks(recording, 1500)
        recording.profile.save("p.pprof")
        os._exit(0)
    """
    source = with_cases(LOOKALIKES + textwrap.dedent(source))
    result = run_code(source, env=WITH_HELPERS, cwd=tmp_path)
    profile = Profile.load(tmp_path / "p.pprof")
    assert members(profile) == [("again",)], result.stderr
    assert len(messages(result.stderr)) == 1
    assert not [each for each in functions(profile, HOLD) if each.endswith("lend")]


def test_tasks_that_take_long_turns_at_a_lock_are_not_deadlocked():
    """Each stands still for long enough, and then queues for the lock that it has just held."""
    source = """
        async def take_turns(lock, seconds):
            for _ in range(4):
                async with lock:
                    await asyncio.sleep(seconds)
        async def main():
            locks = [(asyncio.Lock(), 0.3 + i / 500) for i in range(40)]
            with ddprof_native.record():
                await asyncio.gather(*(take_turns(*each) for each in 2 * locks))
        asyncio.run(main())
    """
    with ThreadPoolExecutor(4) as pool:  # a sampler that is preempted is likelier to err
        results = list(pool.map(run_code, 4 * [with_cases(source)]))
    assert [line for each in results for line in messages(each.stderr)] == []


def test_the_label_ends_when_a_cycle_is_broken(tmp_path):
    source = """
        from sampling import sleep_ticks
        async def take(first, second):
            async with first:
                await asyncio.sleep(0)
                async with second:
                    await afterwards()
        async def afterwards():
            await asyncio.Future()
        async def main():
            a, b = asyncio.Lock(), asyncio.Lock()
            with ddprof_native.record() as recording:
                victim, _ = spawn("ab", take(a, b)), spawn("ba", take(b, a))
                await sleep_ticks(recording, 500)
                victim.cancel()
                await sleep_ticks(recording, 200)
            recording.profile.save("p.pprof")
        asyncio.run(main())
    """
    run_code(with_cases(source), env=WITH_HELPERS, cwd=tmp_path)
    profile = Profile.load(tmp_path / "p.pprof")
    assert members(profile) == [("ab", "ba")]
    later = profile.filter(function="afterwards")
    labelled = later.filter(labels={"deadlock": 1})
    assert labelled.total("wall-time") < 0.2 * later.total("wall-time")
