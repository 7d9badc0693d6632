"""The allocator's hooks beside tracemalloc, other allocators, forks, sandboxes and the exit."""

import sys
import tracemalloc

import pytest
import seccomp
from heaps import MIB, alive, allocated, near
from processes import allocators, switched_on
from support import WITH_HELPERS, messages, run_code

from ddprof_native import record

SMALL = sys.getsizeof(bytes(8))
COUNT = 40_000


def fill(kept, indexes):
    for index in indexes:
        kept[index] = bytes(8)


@pytest.mark.interpreter
def test_hooks_are_in_place_only_while_memory_is_sampled():
    untouched = allocators()
    with record():
        assert allocators() == untouched
        with record(memory=True):
            with record(memory=True):
                pass
            assert all(ours != theirs for ours, theirs in zip(allocators(), untouched, strict=True))
        assert allocators() == untouched


@pytest.mark.interpreter
@pytest.mark.parametrize("order", ["(<>)", "(<)>", "<()>", "<(>)"])
def test_tracemalloc_starts_and_stops_in_any_order(order):
    """The round brackets are ours. Between any two steps, both must see what is allocated."""
    untouched = allocators()
    recording = record(memory=True, memory_interval=512)
    steps = {"(": recording.__enter__, ")": recording.stop}
    steps |= {"<": tracemalloc.start, ">": tracemalloc.stop}
    indexes, lists = list(range(COUNT)), [[None] * COUNT for _ in order]
    try:
        for step, kept in zip(order, lists, strict=True):
            steps[step]()
            before = tracemalloc.get_traced_memory()[0]
            fill(kept, indexes)
            if tracemalloc.is_tracing():
                assert tracemalloc.get_traced_memory()[0] - before == near(COUNT * SMALL)
    finally:
        tracemalloc.stop()
    truth = (order.index(")") - order.index("(")) * COUNT * SMALL
    assert allocated(recording.profile, fill) == near(truth)
    assert alive(recording.profile, fill) == near(truth)
    assert allocators() == untouched


@pytest.mark.interpreter
@pytest.mark.parametrize("allocator", ["debug", "malloc", "mimalloc"])
def test_other_allocators(allocator):
    if allocator == "mimalloc" and sys.version_info < (3, 13):
        pytest.skip("came with 3.13")
    if allocator == "malloc" and "t" in sys.abiflags:
        pytest.skip("a free-threaded build needs mimalloc")
    source = """
        import gc
        from ddprof_native import record
        def fill(kept, indexes, size):
            for index in indexes:
                kept[index] = bytes(size)
        for size in (300, 470, 3000):
            kept, indexes = [None] * 2000, 2 * list(range(2000))
            with record(memory=True, memory_interval=size // 2) as recording:
                fill(kept, indexes, size)
                gc.collect()
            for kind in ("alloc-space", "heap-space"):
                print(recording.profile.filter(function="fill").total(kind) / (size + 33))
    """
    found = run_code(source, env={"PYTHONMALLOC": allocator}).stdout.split()
    assert list(map(float, found)) == [near(4000), near(2000)] * 3


# Wraps every domain, as another profiler would, and at its end puts back what it found.
OTHER_HOOKS = """
    import ctypes, _testcapi
    from ddprof_native import record
    def start(): _testcapi.set_nomemory(2**30, 2**30 + 1)
    stop = _testcapi.remove_mem_hooks
    def megabytes(recording):
        return recording.stop().filter(function="work").total("alloc-space") >> 20
    def work(): bytes(32 << 20)
    def begin(): return record(memory=True).__enter__()
"""


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param("first = begin(); start(); first.stop()", id="it stays on top"),
        pytest.param("first = begin(); start(); first.stop(); stop()", id="it puts us back"),
        pytest.param("start(); first = begin(); stop(); first.stop()", id="it throws us out"),
        pytest.param("start()", id="it is beneath"),
    ],
)
def test_a_recording_after_another_library_has_come_or_gone(steps):
    pytest.importorskip("_testcapi")
    source = f"{OTHER_HOOKS}    {steps}; second = begin(); work(); print(megabytes(second))"
    assert run_code(source).stdout == "32\n"


def test_hooks_that_are_thrown_out_leave_a_warning_and_no_frozen_heap():
    pytest.importorskip("_testcapi")
    steps = """
    start(); recording = begin(); kept = bytes(32 << 20); stop(); del kept
    profile = recording.stop()
    print(profile.total("heap-space") >> 25, profile._header.count("lost_blocks") > 0)
    """
    result = run_code(OTHER_HOOKS + steps)
    assert result.stdout == "0 True\n"
    assert "removed our allocator hooks" in messages(result.stderr)[0]


@pytest.mark.interpreter
def test_recordings_come_and_go_beside_an_interpreter_with_a_gil_of_its_own():
    pytest.importorskip("concurrent.interpreters")
    source = """
        import threading
        from concurrent import interpreters
        from ddprof_native import _native, record
        other = interpreters.create()
        thread = threading.Thread(target=other.exec, args=["for n in range(10**6): str(n)"])
        with record(memory=True, memory_interval="16KiB") as recording:
            thread.start()
            (stopped := _native.Recorder(rate=1, max_frames=1, timeline=False)).stop(False)
            while thread.is_alive():
                stopped.stop(False)  # each checks whether the hooks are in place
        other.close()
        print(recording.profile.filter(function="<no Python frame>").total("alloc-space") > 10**7)
    """
    assert run_code(source).stdout == "True\n"


def test_a_thread_with_little_stack_left_is_not_looked_at():
    source = """
        import threading
        from ddprof_native import record
        def work(): bytes(32 << 20)
        with record(memory=True) as recording:
            for size in (32 << 10, 128 << 10):  # or libc would reuse the larger stack
                try:
                    threading.stack_size(size)
                except ValueError:
                    raise SystemExit(print("too small")) from None
                (thread := threading.Thread(target=work)).start()
                thread.join()
        for name in ("work", "<overflow>"):
            print(recording.profile.filter(function=name).total("alloc-space") >> 25)
    """
    if (found := run_code(source).stdout.split()) == ["too", "small"]:
        pytest.skip("this interpreter makes no thread with so small a stack")
    assert found == ["1", "1"]


@pytest.mark.interpreter
def test_a_child_starts_with_an_empty_heap_while_threads_allocate(ddprof_agent):
    source = """
        import os, threading
        def churn():
            while not done:
                [bytes(n) for n in range(1000)]
        def before(): return bytes(16 << 20)
        def in_child(): return bytes(8 << 20)
        done, kept = False, before()
        threading.Thread(target=churn).start()
        for _ in range(5):
            if os.fork() == 0:
                del kept
                own = in_child()
                raise SystemExit
            assert os.wait()[1] == 0
        done = True
    """
    env = switched_on(ddprof_agent.url, memory=True, memory_interval="4KiB")
    run_code(source, env=env | {"PYTHONWARNINGS": "ignore"})
    profiles = [upload.profile for upload in ddprof_agent.uploads]
    found = [
        [alive(each.filter(function=name)) // MIB for name in ("before", "in_child")]
        for each in profiles
    ]
    assert found == [[0, 8]] * 5 + [[16, 0]]
    assert len({each._header.comment_values("heap_id")[0] for each in profiles}) == 6
    assert len({each._header.comment_values("process")[0] for each in profiles}) == 6


def test_the_child_of_a_recording_is_rid_of_the_hooks():
    source = """
        import os
        from processes import allocators
        from ddprof_native import record
        untouched = allocators()
        with record(memory=True):
            if os.fork() == 0:
                os._exit(allocators() != untouched)
            assert os.wait()[1] == 0
    """
    run_code(source, env=WITH_HELPERS)


@pytest.mark.interpreter
def test_the_interpreter_ends_under_a_recording_and_threads_without_the_gil():
    source = """
        import os, threading, zlib
        from ddprof_native import record
        def churn():
            while True:
                started.set()
                zlib.decompress(zlib.compress(bytes(1000)))
        started = threading.Event()
        threading.stack_size(max(64 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
        record(memory=True, memory_interval=64).__enter__()
        for _ in range(3):
            threading.Thread(target=churn, daemon=True).start()
        started.wait()
    """
    assert run_code(source).stderr == ""


@pytest.mark.skipif(not seccomp.NUMBERS, reason="no call numbers for this machine")
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param("refuse('kill'); begin()", id="before"),
        pytest.param("refuse('kill', ['process_vm_writev']); begin()", id="only writev"),
        pytest.param("begin(); refuse('kill')", id="after"),
        pytest.param("refuse('kill', []); begin(); refuse('kill')", id="on top of another"),
    ],
)
def test_a_thread_that_may_not_read_memory_the_usual_way_lives_and_is_sampled(steps):
    source = f"""
        import os
        from seccomp import refuse
        from ddprof_native import labels, record
        recording = record(memory=True)
        begin = recording.__enter__
        def work(): bytes(32 << 20)
        descriptors = os.listdir("/proc/self/fd")
        {steps}
        with labels(tenant="acme"):
            work(), work()
        found = recording.stop().filter(function="work", labels={{"tenant": "acme"}})
        assert os.listdir("/proc/self/fd") == descriptors
        print(found.total("alloc-space") >> 20)
    """
    assert run_code(source, env=WITH_HELPERS).stdout == "64\n"
