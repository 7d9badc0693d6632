"""An application cannot tell that its process pools are hooked, whatever their workers have."""

import functools
import multiprocessing.pool
import os
import pickle
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from exported import be_sampled, one_window
from oracles import otlp, pyroscope
from sampling import burn_seen, inside, names
from support import run_python

from ddprof_native import Profiler, _native, labels, record

pytestmark = [
    pytest.mark.interpreter,
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
FORK = multiprocessing.get_context("fork")


def echo(*args, **kwargs):
    return args, kwargs


def fail(*_):
    raise KeyError("from the job")


def gives_a_lock():
    return threading.Lock()


def bad_items():
    yield 1
    raise OSError("from the iterable")


def local(*_):
    return lambda: None


UNPICKLABLE = local()
SCENARIOS = [
    lambda executor, _: executor.submit(echo, 1, fn=2, func=echo).result(),
    lambda executor, _: executor.submit(functools.partial(echo, 1), *range(20)).result(),
    lambda executor, _: executor.submit(fail).result(),
    lambda executor, _: executor.submit(42).result(),
    lambda executor, _: executor.submit(func=echo),
    lambda executor, _: executor.submit(gives_a_lock).result(),
    lambda executor, _: executor.submit(UNPICKLABLE).result(),
    lambda executor, _: executor.submit(echo, threading.Lock()).result(),
    lambda executor, _: list(executor.map(echo, "abc", "def", chunksize=2)),
    lambda executor, _: list(executor.map(fail, "a")),
    lambda executor, _: list(executor.map(UNPICKLABLE, "a")),
    lambda _, pool: pool.apply(echo, (1,), {"func": 2}),
    lambda _, pool: pool.apply_async(args=(1,), func=echo).get(),
    lambda _, pool: pool.apply_async(),
    lambda _, pool: pool.apply(fail),
    lambda _, pool: pool.apply(UNPICKLABLE),
    lambda _, pool: pool.map(echo, "abc"),
    lambda _, pool: pool.map(echo, ""),
    lambda _, pool: pool.map(UNPICKLABLE, "a"),
    lambda _, pool: pool.starmap(fail, ["ab"]),
    lambda _, pool: list(pool.imap(echo, "abc", 2)),
    lambda _, pool: list(pool.imap(echo, bad_items())),
]


def outcome(scenario, *pools):
    try:
        return scenario(*pools)
    except Exception as error:
        # Which of a future's lines raises depends on whether it was done already.
        return traceback.format_exception_only(error), str(error.__cause__)


def outcomes():
    with ProcessPoolExecutor(1, FORK) as executor, FORK.Pool(1) as pool:
        return [outcome(scenario, executor, pool) for scenario in SCENARIOS]


def test_results_and_errors_are_the_same(tmp_path):
    expected = outcomes()
    with record():  # which a fork does not inherit
        assert outcomes() == expected
    with Profiler(output_prefix=tmp_path / "out"):
        assert outcomes() == expected


def test_a_callable_that_cannot_be_pickled_gives_the_same_error():
    with record(), ProcessPoolExecutor(1, FORK) as executor:
        error = executor.submit(functools.partial(echo, threading.Lock())).exception()
    assert repr(error) == """TypeError("cannot pickle '_thread.lock' object")"""


class Outbox(multiprocessing.pool.Pool):
    """A pool with no workers, which keeps what it would have sent."""

    def __init__(self):
        self._state, self._cache, self._pool = "RUN", {}, [None]
        self._taskqueue, self.tasks = self, []

    def put(self, batch):
        self.tasks += batch[0]

    def __del__(self):
        pass


def sent(function, *arguments):
    (outbox := Outbox()).apply_async(function, arguments)
    return outbox.tasks[0][2:4]


def test_an_interpreter_without_the_package_gets_the_plain_callable(tmp_path):
    with record(), labels(tenant="acme"):
        (tmp_path / "job").write_bytes(message := pickle.dumps(sent(len)))
    assert b"acme" in message
    code = """
import importlib.util, pickle
assert not importlib.util.find_spec("ddprof_native")
assert pickle.load(open("job", "rb")) == (len, ())
"""
    run_python("-I", "-S", "-c", code, cwd=tmp_path)


def test_a_callable_still_shares_objects_with_its_arguments():
    items = []
    with record():
        append, (same,) = pickle.loads(pickle.dumps(sent(items.append, items)))
    append(1)
    assert same == [1]


def test_cloudpickle_still_sends_a_function_by_name():
    cloudpickle = pytest.importorskip("cloudpickle", reason="needs `make servers`")
    with record():
        message = cloudpickle.dumps(sent(echo))
    assert pickle.loads(message) == (echo, ())


def serve_a_request():
    request = _native.Request()
    request.name("GET /inner")
    request.end()


def test_a_request_inside_a_job_is_not_its_submitters():
    with record() as recording:
        root = _native.Span(1, 2, 2, None, None)
        root.describe("web", "GET /outer")
        token = _native.SPAN.set(root)
        message = pickle.dumps(sent(serve_a_request)[0])
        _native.SPAN.reset(token)
        (job := pickle.loads(message))()
    assert job is not serve_a_request
    assert {name: e.count for name, e in recording.profile.endpoints().items()} == {"GET /inner": 1}


def test_a_map_sends_its_origin_once_for_each_chunk():
    with record(), labels(tenant="acme"):
        (outbox := Outbox()).map_async(echo, range(100), chunksize=50)
    assert [pickle.dumps(task).count(b"acme") for task in outbox.tasks] == [1, 1]


def test_a_thread_pool_of_multiprocessing_is_left_alone():
    with record(), multiprocessing.pool.ThreadPool(1) as pool:
        [task] = pool._guarded_task_generation(0, echo, [1])
    assert task[2] is echo


def test_the_hooks_go_at_the_last_stop():
    owners = multiprocessing.pool.Pool, multiprocessing.pool.mapstar, ProcessPoolExecutor
    before = [dict(vars(owner)) for owner in owners]
    with record():
        assert all(vars(owner) != old for owner, old in zip(owners, before, strict=True))
    assert [vars(owner) for owner in owners] == before


def test_a_deep_stack_is_cut_and_says_by_how_much():
    def descend(depth):
        return descend(depth - 1) if depth else pickle.dumps(sent(burn_seen))

    with record(max_frames=1000) as recording:
        message, outer = descend(600), len(traceback.extract_stack())
        job, _ = pickle.loads(message)
        job(recording, 0.03)
    assert len(message) < 8192 + 400
    for stack in map(names, inside(recording.profile, burn_seen).samples):
        step = stack.index("<process pool>")
        assert stack[step - 1] == "sent"
        assert stack[0] == f"<{outer + 602 - (step - 1)} frames omitted>"
    assert inside(recording.profile, burn_seen).samples


def test_a_message_that_is_not_understood_gives_the_plain_callable():
    with record(), labels(tenant="acme"):
        _, (message, *_) = sent(echo)[0].__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        assert _native.resume_job(message, "", echo) is not echo
        for other in (b"", message[:-1], message + b"x", b"\2" + message[1:]):
            assert _native.resume_job(other, "", echo) is echo


def run_a_sent_job(profiler):
    pickle.loads(pickle.dumps(sent(be_sampled)[0]))(profiler)


def test_otlp_gets_the_origins_process(tmp_path):
    [upload], _ = one_window("otlp", tmp_path, run_a_sent_job)
    samples = otlp.read_request(upload).profiles["wall"].samples
    assert {s.attributes.get("python.origin_process.id") for s in samples} - {None} == {os.getpid()}


def test_pyroscope_gets_no_series_for_each_process(tmp_path):
    [upload], profile = one_window("pyroscope", tmp_path, run_a_sent_job)
    assert profile.filter(labels={"origin process id": os.getpid()}).samples
    samples = [s for series in pyroscope.read_request(upload) for s in series.samples]
    assert {key for s in samples for key in s.labels} == {"thread_state"}
