"""A sampled block has the stack and the labels that a sample of time has at the same place."""

import asyncio
import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from heaps import SIZE, allocated, the_block, windows
from sampling import after_ticks, names
from support import until

from ddprof_native import Profiler, _native, labels, record, set_trace_context

ONLY_ON_TIME = {"thread state", "end_timestamp_ns", "loop stall"}


def here(recording):
    """Allocates, and stays until a tick has seen it."""
    block = bytes(SIZE)
    for _ in until(after_ticks(recording, 5)):
        pass
    return block


def described(sample):
    """Up to here(), whose own line differs."""
    depth = names(sample).index("here")
    return sample.frames[:depth], {k: v for k, v in sample.labels.items() if k not in ONLY_ON_TIME}


def in_a_thread(work):
    thread = threading.Thread(target=work, name="mine")
    thread.start()
    thread.join()


def in_a_generator_that_handles_an_exception(work):
    def generator():
        try:
            raise ValueError
        except ValueError:
            yield work()

    list(generator())


def in_a_collection(work):
    class Cycle:
        def __del__(self):
            work()

    garbage = Cycle()
    garbage.itself = garbage
    del garbage
    gc.collect()


def in_a_task_with_ancestors(work):
    async def child():
        await asyncio.sleep(0)
        with set_trace_context(7, 8, 9):
            work()

    async def parent():
        await asyncio.gather(asyncio.create_task(child(), name="child"))

    async def main():
        with labels(tenant="acme"):
            await asyncio.create_task(parent())

    asyncio.run(main())


def in_a_callback(work):
    async def main():
        asyncio.get_running_loop().call_soon(work)
        await asyncio.sleep(0)

    asyncio.run(main())


def in_a_job(work):
    async def main():
        asyncio.current_task().set_name("submitter")
        with ThreadPoolExecutor(1) as pool, labels(tenant="acme"), set_trace_context(7, 8):
            await asyncio.get_running_loop().run_in_executor(pool, work)

    asyncio.run(main())


PLACES = {
    in_a_thread: ("Thread.run", {"thread name": "mine"}),
    in_a_generator_that_handles_an_exception: ("here", {"handling exception": "true"}),
    in_a_collection: ("<GC>", {}),
    in_a_task_with_ancestors: (
        "in_a_task_with_ancestors.<locals>.main",
        {"task name": "child", "tenant": "acme", "span id": 8, "local root span id": 9},
    ),
    in_a_callback: ("Handle._run", {}),
    in_a_job: ("<executor>", {"origin task name": "submitter", "tenant": "acme", "span id": 8}),
}


def check(place, **settings):
    with record(memory=True, **settings) as recording:
        place(lambda: here(recording))
    block = the_block(recording.profile)
    timed = recording.profile.filter(function="here", awaiting=False).samples
    assert described(block) in [described(s) for s in timed if s.values["wall-time"]]
    assert not ONLY_ON_TIME & block.labels.keys()
    return block


@pytest.mark.interpreter
@pytest.mark.parametrize("place", PLACES)
def test_a_block_is_described_as_time_is(place):
    block = check(place)
    function, expected = PLACES[place]
    assert function in names(block)
    assert block.labels.items() >= expected.items()
    [leaf] = [frame for frame in block.frames if frame.name == "here"]
    assert leaf.line == here.__code__.co_firstlineno + 2


@pytest.mark.parametrize("place", [in_a_task_with_ancestors, in_a_job])
def test_the_settings_of_stacks_apply(place):
    assert "<executor>" not in names(check(place, stitch=False, task_markers=True))
    with record(memory=True, max_frames=3) as recording:
        place(lambda: bytes(SIZE))
    root, *kept = names(the_block(recording.profile))
    assert root.endswith("frames omitted>") and len(kept) == 3


def test_under_uvloop():
    uvloop = pytest.importorskip("uvloop")

    def place(work):
        async def main():
            await asyncio.sleep(0.01)
            work()

        uvloop.run(main())

    assert "task name" in check(place).labels


@pytest.mark.interpreter
def test_code_that_is_freed_at_once_keeps_its_name():
    with record(memory=True) as recording:
        for n in range(50):
            exec(f"def job_{n}(): bytes({SIZE})\njob_{n}()", {})
    found = [allocated(recording.profile.filter(function=f"job_{n}")) // SIZE for n in range(50)]
    assert found == [1] * 50


@pytest.mark.interpreter
def test_a_thread_that_python_does_not_know():
    libc, thread, block = ctypes.CDLL(None), ctypes.c_void_p(), ctypes.c_void_p()
    with record(memory=True) as recording:
        libc.pthread_create(ctypes.byref(thread), None, libc.PyMem_RawMalloc, ctypes.c_void_p(SIZE))
        libc.pthread_join(thread, ctypes.byref(block))
    libc.PyMem_RawFree(block)
    found = the_block(recording.profile)
    assert names(found) == ["<no Python frame>"]
    assert found.labels["thread id"] == thread.value


def test_a_live_block_keeps_its_labels_from_window_to_window(tmp_path):
    kept = []
    with Profiler(output_prefix=tmp_path / "out", memory=True) as profiler:
        in_a_job(lambda: kept.append(bytes(SIZE)))
        profiler.flush()
        profiler.flush()
    first, *later = windows(tmp_path)
    block = the_block(first)
    for each in later:
        [same] = [s for s in each.samples if s.values["heap-space"] >= SIZE]
        assert (same.frames, same.labels) == (block.frames, block.labels)


def test_a_block_gets_the_name_that_its_endpoint_has_in_the_end(tmp_path):
    """The first request is over before a tick can see it, and the second outlasts a window."""

    def request(number, pause):
        span = _native.Span(number, number, number, None, None)
        span.describe("web", "GET")
        token = _native.SPAN.set(span)
        kept.append(bytes(SIZE))
        pause()
        _native.SPAN.reset(token)
        span.finish()
        _native.count_request(None, number, f"GET /{number}", 0)

    kept = []
    with Profiler(output_prefix=tmp_path / "out", memory=True, rate=1) as profiler:
        request(1, int)
        request(2, profiler.flush)
        profiler.flush()
    blocks = [s for s in windows(tmp_path)[-1].samples if s.values["heap-space"] >= SIZE]
    assert sorted(s.labels["trace endpoint"] for s in blocks) == ["GET /1", "GET /2"]
