"""Which lock a thread waits for, and who holds it."""

import contextlib
import functools
import logging
import queue
import random
import select
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from locking import HOLD, UNKNOWN, WAIT, functions, lock_names, profile_now, standing
from sampling import after_ticks, are_asleep, inside, of_thread, running, wait_ticks, wall
from support import until, wait_until

import ddprof_native
from ddprof_native import record

pytestmark = pytest.mark.interpreter

KINDS = [
    threading.Lock,
    threading.RLock,
    threading._PyRLock,
    threading.Condition,
    lambda: threading.Condition(threading.Lock()),
    threading.Semaphore,
    threading.BoundedSemaphore,
]


def contend(lock, waiter, *, holder=None, **settings):
    """The profile of `waiter`, while `holder(done)` or a plain block has the lock."""
    done = threading.Event()

    def hold():
        with lock:
            done.wait()

    def keep():
        holder(done) if holder else hold()

    def wait():
        waiter()

    with standing(keep, wait, release=done.set):
        return profile_now(**settings)


def enter(lock):
    with lock:
        pass


def acquire(lock):
    lock.acquire()
    lock.release()


def acquire_with_timeout(lock):
    lock.acquire(timeout=600)
    lock.release()


def acquire_with_arguments(lock):
    lock.acquire(True, 600)
    lock.release()


@pytest.mark.parametrize("way", [enter, acquire, acquire_with_timeout, acquire_with_arguments])
@pytest.mark.parametrize("kind", KINDS)
def test_the_waiter_and_the_holder_have_the_whole_wait(kind, way):
    lock = kind()
    profile = contend(lock, lambda: way(lock))
    assert lock_names(profile, WAIT) == lock_names(profile, HOLD) == {"lock"}
    assert profile.total(WAIT) == inside(profile, way).total(WAIT) == wall(inside(profile, way))
    holder = profile.filter(labels={"thread name": "keep"})
    assert holder.total(HOLD) == profile.total(HOLD) > 0.5 * profile.total(WAIT)
    assert "hold" in functions(profile, HOLD)


GLOBAL_LOCK = threading.Lock()
LOCKS = {"secret": GLOBAL_LOCK}


def get_lock(key):
    return LOCKS[key]


class Pool:
    shared = GLOBAL_LOCK

    def __init__(self):
        self._lock = GLOBAL_LOCK
        self.inner = self

    def own(self):
        with self._lock:
            pass

    def deep(self):
        self.inner._lock.acquire()
        self._lock.release()

    @classmethod
    def of_class(cls):
        with cls.shared:
            pass


def by_global():
    with GLOBAL_LOCK:
        pass


def by_subscript():
    with LOCKS["secret"]:
        pass


def by_call():
    with get_lock("secret"):
        pass


def second_of_two():
    with contextlib.nullcontext(), GLOBAL_LOCK:
        pass


def by_bound_method():
    take = GLOBAL_LOCK.acquire
    take()
    GLOBAL_LOCK.release()


@pytest.mark.parametrize(
    ("waiter", "name"),
    [
        (Pool().own, "Pool._lock"),
        (Pool().deep, "Pool.inner._lock"),
        (Pool.of_class, "Pool.shared"),
        (by_global, "GLOBAL_LOCK"),
        (by_subscript, "LOCKS[...]"),
        (by_call, "get_lock()"),
        (second_of_two, "GLOBAL_LOCK"),
        (by_bound_method, "take"),
    ],
)
def test_a_lock_is_named_by_the_waiting_expression(waiter, name):
    assert lock_names(contend(GLOBAL_LOCK, waiter)) == {name}


def test_a_bare_acquire_leaves_the_holder_unknown():
    lock = threading.Lock()

    def take(done):
        lock.acquire()
        done.wait()
        lock.release()

    assert functions(contend(lock, lambda: enter(lock), holder=take), HOLD) == {UNKNOWN}


def test_a_holder_inside_a_context_manager_of_its_own_is_found():
    lock = threading.Lock()

    @contextlib.contextmanager
    def transaction():
        with lock:
            yield

    def update(done):
        with transaction():
            done.wait()

    assert "update" in functions(contend(lock, lambda: enter(lock), holder=update), HOLD)


def test_a_slow_log_handler_holds_up_other_threads():
    done = threading.Event()

    class Slow(logging.Handler):
        def emit(self, record):
            done.wait()

    logger = logging.Logger("slow")
    logger.addHandler(Slow())

    def first():
        with ddprof_native.labels(tenant="a"):
            logger.error("one")

    def second():
        logger.error("two")

    with record() as recording, standing(first, second, release=done.set):
        wait_ticks(recording)
    profile = recording.profile
    assert {"second", "handle"} <= functions(profile, WAIT, "Handler.lock")
    assert {"first", "emit"} <= functions(profile, HOLD, "Handler.lock")
    assert profile.filter(labels={"tenant": "a"}).total(HOLD) > 0.5 * profile.total(HOLD)


def test_a_thread_in_a_conditions_wait_has_given_its_lock_up():
    condition = threading.Condition(threading.Lock())
    done = threading.Event()

    def consumer():
        with condition:
            condition.wait()

    def producer():
        condition.acquire()
        done.wait()
        condition.notify()
        condition.release()

    with standing(consumer, producer, lambda: enter(condition), release=done.set):
        profile = profile_now()
    assert "consumer" not in functions(profile, WAIT)
    assert functions(profile, HOLD) == {UNKNOWN}


def test_each_holder_of_a_semaphore_is_charged():
    semaphore, done = threading.Semaphore(2), threading.Event()

    def one():
        with semaphore:
            done.wait()

    def other():
        with semaphore:
            done.wait()

    with standing(one, other, lambda: enter(semaphore), release=done.set):
        assert {"one", "other"} <= functions(profile_now(), HOLD)


def test_waiting_for_work_is_not_contention():
    event, barrier, condition = threading.Event(), threading.Barrier(2), threading.Condition()
    jobs, simple, full = queue.Queue(), queue.SimpleQueue(), queue.Queue(1)
    full.put(0)

    def notified():
        with condition:
            condition.wait_for(event.is_set)

    def release():
        event.set()
        jobs.put(0), simple.put(0), full.get(), barrier.wait()
        with condition:
            condition.notify()

    with ThreadPoolExecutor(2) as pool:
        future = pool.submit(event.wait)
        pool.submit(int).result()
        worker = next(iter(pool._threads))
        waits = [event.wait, jobs.get, simple.get, barrier.wait, notified, future.result]
        waits += [lambda: full.put(1), lambda: worker.join(600)]
        with standing(*waits, release=lambda: (release(), pool.shutdown())) as threads:
            profile = profile_now()
    assert all(wall(of_thread(profile, thread)) > 0 for thread in threads)
    assert profile.total(WAIT) == profile.total(HOLD) == 0


def test_an_uncontended_lock_has_no_samples():
    locks = [kind() for kind in KINDS]
    with record() as recording:
        for _ in until(after_ticks(recording, 200)):
            for lock in locks * 100:
                enter(lock)
                acquire(lock)
    assert inside(recording.profile, enter).samples
    assert recording.profile.total(WAIT) == recording.profile.total(HOLD) == 0


def test_a_bound_method_is_not_taken_for_the_locks_one_that_gets_its_memory():
    def poll(done):
        lock = threading.Lock()
        with select.epoll() as events:
            while not done.is_set():
                bound = [events.poll]
                bound.pop()(0)
                with lock:
                    sum(range(3000))

    with running(*[poll] * 4), record(rate=10_000) as recording:
        wait_until(after_ticks(recording, 15_000))
    assert lock_names(recording.profile) == set()


def test_locks_can_be_turned_off():
    profile = contend(GLOBAL_LOCK, by_global, locks=False)
    [sample, *_] = inside(profile, by_global).samples
    assert not {WAIT, HOLD} & set(sample.values)
    assert "lock name" not in sample.labels


# Each leaves something else on the value stack, or in the exception table, around BODY.
BLOCKS = [
    "for _ in range(1):\n BODY",
    "for _ in range(1):\n pass\nelse:\n BODY",
    "while True:\n BODY\n break",
    "try:\n BODY\nfinally:\n pass",
    "try:\n pass\nfinally:\n BODY",
    "try:\n raise KeyError\nexcept KeyError as error:\n BODY",
    "try:\n raise KeyError\nexcept* KeyError:\n int()\nBODY",
    "with nullcontext():\n BODY",
    "with nullcontext() as a, nullcontext() as b:\n BODY",
    "match [1, 2]:\n case [1, *rest]:\n  BODY",
    "with left:\n pass\nBODY",
    "if int(0):\n " + "; ".join(f"x = {n}.5" for n in range(200)) + "\nBODY",
]
WAITS = [
    "with gate:\n pass",
    "gate.acquire()\ngate.release()",
    "x = [1, 2, max(0, gate.acquire(timeout=600))]\ngate.release()",
    "x = {n: (n, gate.acquire(), gate.release()) for n in range(1)}",
    "x = f'{int(1)}{int(0) or gate.acquire(blocking=True)}'\ngate.release()",
]


def nest(block, body):
    [line] = (line for line in block.splitlines() if line.endswith("BODY"))
    return block.replace(line, textwrap.indent(body, line.removesuffix("BODY")))


def random_function(chance, name):
    """It has held `left`, holds `held`, and waits for `gate`."""
    blocks = [*chance.choices(BLOCKS, k=4), "with held:\n BODY"]
    chance.shuffle(blocks)
    body = functools.reduce(lambda body, block: nest(block, body), blocks, chance.choice(WAITS))
    namespace = {"nullcontext": contextlib.nullcontext}
    exec(nest(f"def {name}(left, held, gate):\n BODY", body), namespace)
    return namespace[name]


def trace(frame, event, argument):
    frame.f_trace_opcodes = frame.f_code.co_name.endswith("0")
    return trace


@pytest.mark.parametrize("how", ["cold", "specialised", "traced"])
def test_locks_are_found_in_functions_of_any_shape(how):
    chance, count = random.Random(how), 30
    gate, left = threading.Lock(), threading.Lock()
    made = {random_function(chance, f"made_{n}"): threading.Lock() for n in range(count)}
    for function, held in list(made.items()) * (100 if how == "specialised" else 0):
        function(left, held, gate)

    def call(function):
        sys.settrace(trace if how == "traced" else None)
        function(left, made[function], gate)

    def wait_at(function):
        with made[function]:
            pass

    def start(target, arguments):
        threads = [threading.Thread(target=target, args=(each,)) for each in arguments]
        for thread in threads:
            thread.start()
        wait_until(lambda: are_asleep(threads))
        return threads

    with gate:
        threads = start(call, made)
        left.acquire()
        threads += start(wait_at, made) + start(enter, [left])
        with record() as recording:
            wait_ticks(recording)
        left.release()
    for thread in threads:
        thread.join()

    profile = recording.profile
    for function in made:
        own = profile.filter(function=function.__name__)
        assert (lock_names(own, WAIT), lock_names(own, HOLD)) == ({"gate"}, {"made[...]"})
    assert functions(profile, HOLD, "lock") == {UNKNOWN}
