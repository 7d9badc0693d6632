"""Allocated and live bytes agree with workloads whose truth is known. `-s` prints the figures."""

import ctypes
import random
import sys
import threading
import tracemalloc

import pytest
from heaps import DOMAINS, KIB, MIB, Domain, alive, allocated, near, windows
from sampling import inside
from support import run_code

from ddprof_native import Profiler, record

TYPES = {"alloc-space", "alloc-samples", "heap-space", "heap-live-samples"}
EMPTY = sys.getsizeof(b"")


def sizes_of(kind):
    """And an interval that gives their total at least 2,500 samples, or samples them all."""
    if kind == "tiny":
        return [8, 24, 60] * 20_000, 512
    if kind == "huge":
        return [12 * MIB, 40 * MIB] * 4, 512 * KIB
    rng = random.Random(1)
    return [int(2 ** rng.uniform(3, 14)) for _ in range(20_000)], 8 * KIB


def keep(sizes, kept):
    kept.extend(map(bytes, sizes))


def discard(sizes):
    any(map(callable, map(bytes, sizes)))


def fill(sizes, kept):
    """Into a list that is long enough already, so that nothing but the blocks is allocated."""
    for index, size in sizes:
        kept[index] = bytes(size)


@pytest.mark.interpreter
@pytest.mark.parametrize("kind", ["tiny", "mixed", "huge"])
def test_allocated_and_live_bytes_are_within_10_percent(kind):
    sizes, interval = sizes_of(kind)
    truth = sum(sizes) + EMPTY * len(sizes)
    numbered, kept = list(enumerate(sizes)), [None] * len(sizes)
    tracemalloc.start()
    try:
        fill(numbered, kept)
        traced = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    with record(memory=True, memory_interval=interval) as recording:
        fill(numbered, kept)
        discard(sizes)

    profile = recording.profile
    found = allocated(profile, fill), alive(profile, fill), allocated(profile, discard)
    print(kind, *(f"{each / truth - 1:+.1%}" for each in (*found, traced)))
    assert found == (near(truth),) * 3
    assert found == (near(traced),) * 3
    assert alive(profile, discard) < truth / 200  # a free list may keep a block or two
    if kind != "mixed":  # where most blocks hold few of the bytes, and so are seldom sampled
        counts = [inside(profile, fill).total(each) for each in TYPES if "samples" in each]
        assert counts == [near(len(sizes))] * 2


@pytest.mark.interpreter
@pytest.mark.parametrize("prefix", DOMAINS)
@pytest.mark.parametrize("size", [480, 512, 513, 100_000])
def test_each_call_of_each_domain_counts_once(prefix, size):
    """At an interval of one byte every block is sampled. ctypes allocates less than any `size`."""
    domain = Domain(prefix)

    def by_malloc():
        return domain.malloc(size)

    def by_calloc():
        return domain.calloc(size, 1)

    def from_null():
        return domain.realloc(None, size)

    def original(old_size):
        return domain.malloc(old_size)

    def grown(block):
        return domain.realloc(block, size)

    def shrunk(block):
        return domain.realloc(block, size)

    older = domain.malloc(MIB)
    with record(memory=True, memory_interval=1) as recording:
        blocks = [by_malloc(), by_calloc(), from_null(), grown(original(300)), shrunk(older)]
        assert ctypes.string_at(blocks[1], size) == bytes(size)
        assert domain.realloc(blocks[0], 1 << 60) is None  # which leaves it alive
    with record(memory=True, memory_interval=1) as afterwards:
        domain.free(by_malloc())
    for block in blocks:
        domain.free(block)

    for function in (by_malloc, by_calloc, from_null, grown, shrunk):
        assert size <= allocated(recording.profile, function) < 2 * size
        assert size <= alive(recording.profile, function) < 2 * size
    assert alive(recording.profile, original) < 300 <= allocated(recording.profile, original)
    assert alive(afterwards.profile, by_malloc) < 300


@pytest.mark.interpreter
def test_a_large_block_that_is_made_small_is_sampled_at_one_chance_only():
    domain = Domain("PyObject_")
    blocks = [domain.malloc(1000) for _ in range(20_000)]

    def shrink():
        blocks[:] = map(domain.realloc, blocks, [500] * len(blocks))

    with record(memory=True, memory_interval=2 * KIB) as recording:
        shrink()
    any(map(domain.free, blocks))
    addresses = sum(map(sys.getsizeof, blocks))
    assert alive(recording.profile, shrink) == near(500 * len(blocks) + addresses)


@pytest.mark.interpreter
def test_threads_without_the_gil_are_counted_and_may_free_for_each_other():
    raw = Domain("PyMem_Raw", without_gil=True)
    blocks = [[] for _ in range(4)]
    barrier = threading.Barrier(len(blocks))

    def work(number):
        blocks[number].extend(map(raw.malloc, [40_000] * 500))
        barrier.wait()
        any(map(raw.free, blocks[number - 1][::2]))

    def begin(number):
        # In a free-threaded interpreter a thread's first call also allocates a table, whose size
        # grows with what the process has run: a megabyte after a few files of tests.
        raw.free(raw.malloc(1))
        work(number)

    with record(memory=True, memory_interval=8 * KIB) as recording:
        threads = [threading.Thread(target=begin, args=(n,), name=f"n{n}") for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for each in blocks:
        any(map(raw.free, each[1::2]))

    for thread in threads:
        own = inside(recording.profile, work).filter(labels={"thread name": thread.name})
        assert (allocated(own), alive(own)) == (near(20e6), near(10e6))


@pytest.mark.interpreter
def test_text_that_grew_by_pieces_is_alive_at_its_last_size():
    def build():
        text = ""
        for _ in range(250):
            text += "forty characters, which are added to it."
        return text

    def build_all():
        return [build() for _ in range(500)]

    with (
        record(memory=True, memory_interval=4 * KIB) as coarse,
        record(memory=True, memory_interval=KIB) as fine,
    ):
        texts = build_all()
    truth = sum(map(sys.getsizeof, texts))
    for recording in (coarse, fine):
        assert alive(recording.profile, build) == near(truth)


def test_a_block_that_creeps_counts_whole_at_any_interval():
    """A block's 1,000 steps have a standard error of 6%, so it takes many blocks."""
    raw, sizes = Domain("PyMem_Raw"), range(MIB, MIB + 16_000, 16)

    def creep(block=None):
        for size in sizes:
            block = raw.realloc(block, size)
        return block

    with (
        record(memory=True, memory_interval=4 * MIB) as coarse,
        record(memory=True, memory_interval=16 * KIB) as fine,
    ):
        blocks = [creep() for _ in range(60)]
    any(map(raw.free, blocks))
    for recording in (coarse, fine):
        assert allocated(recording.profile, creep) == near(len(blocks) * sum(sizes))
    assert alive(fine.profile, creep) == pytest.approx(len(blocks) * sizes[-1], rel=0.005)


def test_the_types_and_the_interval_appear_only_with_memory():
    with record() as plain, record(memory=True) as recording:
        pass
    assert not TYPES & plain.profile._header.units.keys()
    assert recording.profile._header.units.keys() >= TYPES
    assert "memory_interval=524288" in recording.profile._header.comments
    assert not any("memory" in comment for comment in plain.profile._header.comments)


def test_each_window_has_its_own_allocations_and_the_whole_live_heap(tmp_path):
    first, second = [], []
    with Profiler(output_prefix=tmp_path / "out", memory=True, memory_interval="4KiB") as profiler:
        keep([8 * MIB], first)
        profiler.flush()
        keep([4 * MIB], second)
        profiler.flush()
        first.clear()

    found = windows(tmp_path)
    assert [allocated(each, keep) // MIB for each in found] == [8, 4, 0]
    assert [alive(each, keep) // MIB for each in found] == [8, 12, 4]
    assert len({tuple(each._header.comment_values("heap_id")) for each in found}) == 1


def test_recordings_at_once_have_their_own_intervals_and_heaps():
    sizes, early, late = [1000] * 40_000, [], []
    truth = len(sizes) * (1000 + EMPTY)
    with record(memory=True, memory_interval=16 * KIB) as outer:
        keep(sizes, early)
        with record(memory=True, memory_interval=2 * KIB) as inner:
            keep(sizes, late)
        discard(sizes * 2)
    assert alive(inner.profile, keep) == near(truth)
    assert alive(outer.profile, keep) == near(2 * truth)
    assert allocated(outer.profile, discard) == near(2 * truth)
    heaps = [each.profile._header.comment_values("heap_id") for each in (inner, outer)]
    assert heaps[0] != heaps[1]


def test_a_heap_of_more_blocks_than_are_tracked_is_still_estimated(tmp_path):
    """Each of the 200,000 is sampled. The flushes keep pace even where the sampler cannot."""
    kept = []
    with Profiler(output_prefix=tmp_path / "out", memory=True, memory_interval=32) as profiler:
        for _ in range(10):
            keep([200] * 20_000, kept)
            profiler.flush()
        del kept[::2]
    truth = len(kept) * (200 + EMPTY) + sys.getsizeof(kept)
    assert alive(windows(tmp_path)[-1], keep) == near(truth)


def test_blocks_that_outrun_the_sampler_keep_their_bytes_and_are_counted():
    """The sampler is paused for a fork, and the hook that was registered first runs last."""
    source = """
        import os
        def burst(): any(map(callable, map(bytes, [250] * 100_000)))
        os.register_at_fork(before=burst)
        from ddprof_native import record
        with record(memory=True, memory_interval=16) as recording:
            os.wait() if os.fork() else os._exit(0)
        profile = recording.profile
        print(*(profile.filter(function=f).total("alloc-space") for f in ("burst", "<overflow>")))
        print(profile._header.count("lost_blocks"), recording._recorder.stats()["overflowed"])
    """
    placed, unplaced, lost, counted = map(int, run_code(source).stdout.split())
    assert placed + unplaced == near(100_000 * (250 + EMPTY))
    assert unplaced == near(lost * (250 + EMPTY))
    assert counted >= lost > 0
