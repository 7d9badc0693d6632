"""Our hooks in a chain with hooks that hide them from a probe, and with a second copy's."""

import shutil
import textwrap
from pathlib import Path

import pytest
from libraries import build_library
from support import WITH_HELPERS, messages, run_code

import ddprof_native

pytestmark = [pytest.mark.interpreter, pytest.mark.slow]

PASSED_ON, REFUSED, SERVED_FROM_CACHE = range(3)

OPENING = """
import ctypes, gc, os, resource, shutil, signal, sys, tracemalloc
import ddprof_native as ours, ddprof_native._native, vendored, vendored._native
from processes import allocators
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.alarm(60)

def neighbour(name):
    library = ctypes.PyDLL(shutil.copy("neighbour.so", f"./{name}-{os.getpid()}.so"))
    for line in open("/proc/self/maps"):
        if "/_native." in line and "r-xp" in line:
            library.add_prober(*(ctypes.c_size_t(int(n, 16)) for n in line.split()[0].split("-")))
    return library

def begin(package=ours):
    return package.record(memory=True, memory_interval=512).__enter__()

raw_malloc = ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
def small(kept, indexes):
    for index in indexes: kept[index] = bytes(100)
def large(kept, indexes):
    for index in indexes: kept[index] = bytes(700)

def check(*recordings):
    '''Each block is allocated twice, and so is freed once.'''
    sizes, count = {small: 100, large: 700}, 15_000
    kept, indexes = {fill: [None] * count for fill in sizes}, 2 * list(range(count))
    for fill in sizes:
        fill(kept[fill], indexes)
    for profile in [recording.stop() for recording in recordings]:
        for fill, size in sizes.items():
            found = profile.filter(function=fill.__name__)
            truth = count * sys.getsizeof(bytes(size))
            shares = found.total("alloc-space") / truth / 2, found.total("heap-space") / truth
            assert all(0.9 < share < 1.1 for share in shares), (fill, shares)

def in_child(action):
    if os.fork() == 0:
        signal.alarm(60)
        action()
        os._exit(0)
    assert os.wait()[1] == 0
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neighbours")
    build_library(Path(__file__).with_name("neighbour.c"), folder)
    shutil.copytree(Path(ddprof_native.__file__).parent, folder / "vendored")

    def run(*parts):
        source = OPENING + "\n".join(map(textwrap.dedent, parts))
        return run_code(source, cwd=folder, env=WITH_HELPERS)

    return run


STACKS = {
    "beneath": "start(); check(begin())",
    "restart": "a = begin(); start(); a.stop(); check(begin()); check(begin())",
    "overlap": "a = begin(); start(); check(a, begin())",
    "stop of one": "a, b = begin(), begin(); start(); a.stop(); check(b)",
    "fork": "a = begin(); start(); in_child(lambda: check(begin())); check(a)",
    "it leaves": "a = begin(); start(); begin().stop(); q.stop(); a.stop(); check(begin())",
    "under tracemalloc": "a = begin(); start(); b = begin(); tracemalloc.start(); check(a, b)",
    "over tracemalloc": "a = begin(); tracemalloc.start(); start(); check(a, begin())",
    "between copies": "a = begin(); start(); check(a, begin(vendored), begin())",
    "put back late": """
        a = begin(); start(); (r := neighbour("r")).start(*how); q.stop(); a.stop(); r.stop()
        check(begin())
    """,
}


@pytest.mark.parametrize("steps", STACKS.values(), ids=STACKS)
@pytest.mark.parametrize(
    "how",
    [
        pytest.param((PASSED_ON, True), id="quota"),
        pytest.param((REFUSED, False), id="refuses"),
        pytest.param((SERVED_FROM_CACHE, False), id="caches"),
    ],
)
def test_each_block_counts_once_whatever_becomes_of_a_probe(how, steps, run):
    run(f"how = {how}; q = neighbour('q'); start = lambda: q.start(*how)", steps)


def test_a_refused_probe_is_not_taken_for_a_removal(run):
    result = run(f"""
        neighbour("q").start({PASSED_ON}, True); a = begin(); neighbour("r").start({REFUSED}, True)
        check(a, begin())
    """)
    assert result.stderr == ""


def test_nor_is_a_hook_with_no_context_above_ours(run):
    result = run(f"""
        neighbour("q").start({PASSED_ON}, True); a = begin()
        neighbour("r").start({PASSED_ON}, False); burn_until_sampled()
        check(a)
    """)
    assert result.stderr == ""


def test_small_blocks_are_seen_again_after_only_their_hooks_were_removed(run):
    run("""
        untouched = allocators(); a = begin()
        for domain in (1, 2):
            ctypes.pythonapi.PyMem_SetAllocator(domain, (ctypes.c_void_p * 5)(*untouched[domain]))
        check(begin())
    """)


def test_restarts_beside_one_neighbour_use_up_nothing(run):
    result = run(f"""
        q, untouched = neighbour("q"), allocators()
        for _ in range(12):
            a = begin(); q.start({REFUSED}, True); a.stop(); begin().stop(); q.stop()
        check(begin())
        assert allocators() == untouched
    """)
    assert result.stderr == ""


def test_with_too_many_neighbours_a_warning_is_all(run):
    result = run(f"""
        a = begin()
        for name in range(9):
            neighbour(name).start({REFUSED}, True); begin().stop()
        check(a)
    """)
    assert "too many different allocator hooks" in messages(result.stderr)[0]


@pytest.mark.parametrize(
    "steps",
    [
        "check(a, b)",
        "check(b, a)",
        "a.stop(); check(begin(), b)",
        "b.stop(); check(a, begin(vendored))",
        "a.stop(); b.stop(); check(begin(vendored), begin())",
        "tracemalloc.start(); a.stop(); check(begin(), b)",
        "in_child(lambda: check(begin(), begin(vendored))); check(a, b)",
    ],
)
def test_two_copies_both_get_right_profiles(steps, run):
    [message] = set(run("a, b = begin(), begin(vendored)", steps).stderr.splitlines())
    assert "CPU is sampled without timers" in message  # only one copy can have their signal


def test_a_second_copy_is_not_taken_for_tracemalloc(run):
    run("""
        def leak():
            for _ in range(100_000): raw_malloc(16)
        recordings = begin(), begin(vendored)
        leak()
        for profile in [recording.stop() for recording in recordings]:
            assert 0.9 < profile.filter(function="leak").total("heap-space") / 1_600_000 < 1.1
    """)
