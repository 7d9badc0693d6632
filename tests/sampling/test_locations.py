"""A frame names the right function, file, line and column, however odd the code."""

import array
import asyncio
import contextlib
import ctypes
import functools
import gc
import gzip
import os
import sys
import threading
import time
import traceback
import types

import pytest
from code_objects import code_objects, standard_library
from sampling import (
    MS,
    Timed,
    after_ticks,
    burn_seen,
    burn_ticks,
    inside,
    names,
    of_thread,
    share,
    short_names,
    stats,
)
from support import ROOT, burn, run, until

from ddprof_native import Frame, Profiler, record

pytestmark = pytest.mark.interpreter

# In C, because a call through ctypes for each code unit would take minutes.
COMPARE = """
#include "interp/stack/line_table.c"

long first_difference(const uint8_t *table, size_t size, int first_line, const int *expected,
                      size_t units)
{
    for (size_t unit = 0; unit < units; unit++) {
        source_position found = line_table_find(table, size, first_line, unit);
        if (found.line != expected[2 * unit] || found.column != expected[2 * unit + 1]) {
            return (long)unit;
        }
    }
    return -1;
}
"""


@pytest.mark.slow
def test_the_decoder_agrees_with_co_positions_on_the_whole_standard_library(tmp_path):
    library = tmp_path / "compare.so"
    compiler = [*os.environ.get("CC", "cc").split(), "-O2", "-shared", "-fPIC", f"-I{ROOT}/src"]
    run(*compiler, "-xc", "-", "-o", library, input=COMPARE)
    first_difference = ctypes.CDLL(library).first_difference
    size, pointer = ctypes.c_size_t, ctypes.c_char_p
    first_difference.argtypes = [pointer, size, ctypes.c_int, pointer, size]

    units = 0
    for module in standard_library():
        for code in code_objects(module):
            expected = [
                n
                for line, _, column, _ in code.co_positions()
                for n in ((0, 0) if line is None else (line, -1 if column is None else column))
            ]
            table, count = code.co_linetable, len(expected) // 2
            packed = array.array("i", expected).tobytes()
            assert first_difference(table, len(table), code.co_firstlineno, packed, count) == -1, (
                code
            )
            units += count
    assert units > 1_000_000


def define(source, name, *, file="made.py", module="made"):
    namespace = {"__name__": module}
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]


def true_stack(frame):
    """What the interpreter itself says of a stack, root first."""
    stack = []
    while frame:
        code = frame.f_code
        line, _, column, _ = list(code.co_positions())[frame.f_lasti // 2]
        module = frame.f_globals.get("__name__", "")
        stack.append(
            Frame(
                code.co_qualname, code.co_filename, line, column or 0, code.co_firstlineno, module
            )
        )
        frame = frame.f_back
    return tuple(reversed(stack))


def sampled_and_true(function):
    """Calls `function(pause)`. Returns both accounts of the stack below the call of `pause`."""
    stacks = []

    def pause():
        with record() as recording:
            pass
        sample = inside(recording.profile, pause).samples[-1]
        stacks.append(sample.frames[: names(sample).index(pause.__qualname__)])
        stacks.append(true_stack(sys._getframe(1)))

    function(pause)
    return stacks


def test_a_stack_is_the_one_that_the_interpreter_reports():
    class Shop:
        def __init__(self, pause):
            self.items = [1, sum(x for x in map(lambda _: pause() or 0, [1]))]  # noqa: C417

    sampled, true = sampled_and_true(Shop)

    assert sampled == true
    assert sampled[-1].module == __name__


def test_two_calls_on_one_line_differ_in_their_column(ddprof):
    line = "def twice(work): return work(1), work(3)"
    used = define(line, "twice")(lambda thirds: burn_seen(ddprof, 0.05 * thirds))

    def column(sample):
        return sample.frames[names(sample).index("twice")].column

    calls = ddprof.stop().filter(function="twice").filter(function="burn_seen")
    assert set(map(column, calls.samples)) == {line.index("work(1)"), line.index("work(3)")}
    later = share(calls, lambda sample: column(sample) == line.index("work(3)"), "cpu-time")
    assert later == pytest.approx(used[1] / sum(used), abs=0.08)


def test_a_running_leaf_is_seen_on_each_of_its_lines_on_any_thread(ddprof):
    """A free-threaded interpreter gives each thread its own copy of the bytecode."""
    source = "def loop(done):\n while not done():\n  sum(range(9000))\n  sum(range(9000))"
    loop = define(source, "loop")
    loop(lambda: True)
    thread = threading.Thread(target=loop, args=(after_ticks(ddprof, 150),))
    thread.start()
    thread.join()

    leaves = {s.frames[-1] for s in ddprof.stop().samples if names(s)[-1] == "loop"}
    positions = {(line, column or 0) for line, _, column, _ in loop.__code__.co_positions()}
    assert {(3, 2), (4, 2)} <= {(frame.line, frame.column) for frame in leaves} <= positions


def test_system_name_holds_the_module(tmp_path):
    source = "class Cart:\n def total(self, work): work()"
    with Profiler(output_prefix=tmp_path / "p") as profiler:
        define(source, "Cart", module="shop.cart")().total(profiler.stop)

    [file] = tmp_path.glob("p.*")
    assert b"shop.cart.Cart.total" in gzip.decompress(file.read_bytes())


@pytest.mark.parametrize(
    "body",
    [" x = y = 1\n" * 30_000, "\n" * 100_000, " " + "x = 1; " * 3000 + "x = 2\n", ""],
    ids=["many statements", "many blank lines", "a long line", "a far column"],
)
def test_a_huge_function_has_exact_positions(body):
    huge = define(f"def huge(pause):\n{body} return {' ' * 5000}pause()", "huge")

    sampled, true = sampled_and_true(huge)

    assert sampled == true


def test_a_frame_larger_than_a_stack_chunk_is_read():
    variables = " = ".join(f"v{number}" for number in range(6000))
    wide = define(f"def wide(pause):\n {variables} = 0\n pause()", "wide")

    sampled, true = sampled_and_true(lambda pause: wide(lambda: wide(pause)))

    assert sampled == true


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("größe", "größe"),
        ("計算", "計算"),
        ("𠮷野家", "𠮷野家"),
        (os.fsdecode(b"caf\xe9"), "caf\ufffd"),
        ("a\0b", "a\ufffdb"),
        ("n" * 1024, "n" * 1024),
        ("n" * 100_000, "n" * 1021 + "..."),
        ("計" * 5000, "計" * 340 + "..."),
    ],
    ids=["latin-1", "two bytes", "four bytes", "undecodable", "NUL", "longest", "long", "long CJK"],
)
def test_any_name_file_or_module_keeps_its_frame(text, shown):
    function = define("def f(pause): pause()", "f", module=text)
    function.__code__ = function.__code__.replace(co_qualname=text, co_filename=text)

    sampled, true = sampled_and_true(function)

    assert sampled[:-1] == true[:-1]
    assert sampled[-1] == Frame(shown, shown, 1, 14, 1, shown)


@pytest.mark.parametrize("module", [None, 42])
def test_code_without_a_module_name_has_no_module(module):
    sampled, _ = sampled_and_true(define("def f(pause): pause()", "f", module=module))

    assert (sampled[-1].name, sampled[-1].module) == ("f", "")


def test_code_without_a_line_table_has_no_line():
    function = define("def f(work): work()", "f")
    function.__code__ = function.__code__.replace(co_linetable=b"")
    with record() as recording:
        function(lambda: burn_ticks(recording, 3))

    frames = {f for s in recording.profile.samples for f in s.frames if f.name == "f"}
    assert frames == {Frame("f", "made.py", 0, 0, 1, "made")}


@pytest.fixture
def no_recursion_limit():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(100_000)
    yield
    sys.setrecursionlimit(limit)


def descend(depth, pause):
    return descend(depth - 1, pause) if depth else pause()


def depth_of(frame):
    return sum(1 for _ in traceback.walk_stack(frame))


@pytest.mark.usefixtures("no_recursion_limit")
@pytest.mark.parametrize(
    ("depth", "max_frames"), [(100, 100), (101, 100), (102, 100), (1000, 256), (20_000, 256)]
)
def test_a_deep_stack_keeps_its_leaves_and_counts_the_rest_exactly(depth, max_frames):
    def pause():
        assert depth_of(sys._getframe()) == depth
        with timed:
            done = after_ticks(timed.recording)
            while not done():
                time.sleep(0.01)

    timed = Timed(max_frames=max_frames)
    descend(depth - depth_of(sys._getframe()) - 2, pause)

    omitted = depth - max_frames
    stacks = {tuple(names(s)) for s in timed.profile.samples if names(s)[-1] == pause.__qualname__}
    [stack] = stacks
    assert len(stack) == max_frames + bool(omitted)
    if omitted:
        assert stack[0] == f"<{omitted} frame{'s' * (omitted > 1)} omitted>"
    timed.check_lasts_throughout(of_thread(timed.profile, threading.main_thread()))


@pytest.mark.usefixtures("no_recursion_limit")
def test_a_stack_too_deep_to_walk_keeps_its_leaves_and_is_marked():
    def pause():
        with recording:
            burn_ticks(recording, 3)

    recording = record()
    descend(50_000, pause)

    [root] = {names(s)[0].split()[-1] for s in inside(recording.profile, burn_ticks).samples}
    assert root == "omitted>"


def test_code_objects_that_reuse_an_address_keep_their_own_names(ddprof):
    """Each is called by a function that stays, and that says which one it should be."""
    template = define("def f(): burn(0.001)", "f").__code__
    callers = [define(f"def calls_{n}(f): f()", f"calls_{n}") for n in range(7)]
    addresses = set()
    gc.freeze()  # a free-threaded interpreter frees code only in a collection, so make those quick
    try:
        for turn in range(140):
            code = template.replace(co_qualname=f"made_{turn % 7}")
            addresses.add(id(code))
            callers[turn % 7](types.FunctionType(code, {"burn": burn}))
            del code
            gc.collect()
    finally:
        gc.unfreeze()

    stacks = map(names, inside(ddprof.stop(), burn).samples)
    pairs = {tuple(stack[: stack.index("burn")][-2:]) for stack in stacks}
    assert len(addresses) < 70
    assert pairs == {(f"calls_{n}", f"made_{n}") for n in range(7)}


@contextlib.contextmanager
def under_settrace():
    def trace(frame, event, argument):
        frame.f_trace_opcodes = frame.f_code.co_name == "descend"
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    yield
    sys.settrace(previous)


@contextlib.contextmanager
def under_setprofile():
    sys.setprofile(lambda *event: None)
    yield
    sys.setprofile(None)


@contextlib.contextmanager
def under_monitoring():
    if sys.version_info < (3, 12):
        pytest.skip("sys.monitoring is new in 3.12")
    monitoring, tool, events = sys.monitoring, 4, 0
    monitoring.use_tool_id(tool, "test")
    for name in ("PY_START", "PY_RETURN", "PY_YIELD", "CALL", "LINE", "INSTRUCTION"):
        events |= getattr(monitoring.events, name)
        monitoring.register_callback(tool, getattr(monitoring.events, name), lambda *event: None)
    monitoring.set_events(tool, events)
    yield
    monitoring.set_events(tool, 0)
    monitoring.free_tool_id(tool)


@pytest.mark.parametrize("tool", [under_settrace, under_setprofile, under_monitoring])
def test_stacks_and_await_chains_are_read_under_a_tracing_tool(tool):
    async def stream():
        yield await asyncio.Future()

    async def consume():
        await anext(stream())

    def count_ticks(recording):
        before = stats(recording)["ticks"]
        burn_ticks(recording, 100)
        return stats(recording)["ticks"] - before

    async def main():
        task = asyncio.create_task(consume())
        await asyncio.sleep(0)
        with record() as recording:
            ticks = descend(3, lambda: count_ticks(recording))
        return recording.profile, ticks, task

    with tool():
        profile, ticks, _ = asyncio.run(main())

    whole = [s for s in profile.samples if names(s).count("descend") == 4]
    assert sum(s.values["wall-samples"] for s in whole) > 0.9 * ticks
    waits = profile.filter(awaiting=True)
    assert share(waits, lambda s: short_names(s)[-2:] == ["consume", "stream"]) == 1


def test_a_running_task_is_not_awaiting_when_a_read_loses_its_frames():
    """On 3.12, about one read in 500 is cut short while C keeps calling into Python."""

    async def main():
        with record() as recording, under_setprofile():
            for _ in until(after_ticks(recording, 2000)):
                for _ in range(1000):
                    descend(1, int)
        return recording.profile

    profile = asyncio.run(main())

    assert inside(profile, descend).samples
    assert not profile.filter(awaiting=True).samples


class Subject:
    """Every special method leads to `work`."""

    def __init__(self, work=None, call=False):
        self.work = work
        if call:
            work()

    def call(self, *arguments):
        self.work()
        return 0

    def generate(self):
        yield self.work()

    def __enter__(self):
        pass

    def __bool__(self):
        return bool(self.call())

    def __format__(self, specification):
        return str(self.call())

    __add__ = __neg__ = __lt__ = __contains__ = __len__ = __hash__ = __call__ = __exit__ = call
    __iter__ = generate

    def __getitem__(self, key):
        self.work()

    def __setitem__(self, key, value):
        self.work()

    @property
    def attribute(self):
        self.work()


class Proxy:
    def __init__(self, work):
        self.work = work

    def __getattribute__(self, name):
        object.__getattribute__(self, "work")()


class Mortal:
    def __init__(self, work):
        self.work = work

    def __del__(self):
        self.work()


@pytest.mark.parametrize(
    "statement",
    [
        "s.attribute",
        "proxy.anything",
        "s[0]",
        "s[0] = 1",
        "s + 1",
        "-s",
        "s < 1",
        "1 in s",
        "not s",
        "len(s)",
        "{s: 1}",
        "f'{s}'",
        "s(*[1], **{})",
        "with s: pass",
        "for _ in s: pass",
        "[_] = s",
        "list(delegate(s))",
        "Subject(work, True)",
        "Mortal(work)",
        "dies_on_return(work)",
        "sorted([1], key=s.call)",
        "partial(s.call)()",
        "class Local: work()",
    ],
)
def test_every_way_into_python_code_is_readable_cold_and_specialised(ddprof, statement):
    def delegate(iterable):
        yield from iterable

    def dies_on_return(work):
        _ = Mortal(work)

    def work():
        if pausing:
            burn_ticks(ddprof, 4)

    namespace = (
        globals()
        | locals()
        | {"s": Subject(work), "proxy": Proxy(work), "partial": functools.partial}
    )
    exec(f"def way():\n {statement}", namespace)
    for turn in range(200):
        pausing = turn in (0, 199)
        namespace["way"]()

    samples = ddprof.stop().filter(function="way").filter(function="burn_ticks")
    assert samples.total("wall-samples") >= 6


def test_a_module_that_is_being_imported_stands_under_its_importer(ddprof, tmp_path, monkeypatch):
    def importer():
        import slow_to_import  # noqa: F401

    (tmp_path / "slow_to_import.py").write_text("from given import work\nwork(0.05)")
    given = types.SimpleNamespace(work=functools.partial(burn_seen, ddprof))
    monkeypatch.setitem(sys.modules, "given", given)
    monkeypatch.syspath_prepend(tmp_path)
    importer()
    del sys.modules["slow_to_import"]

    work = inside(inside(ddprof.stop(), importer), burn_seen)
    callers = [s.frames[names(s).index("burn_seen") - 1] for s in work.samples]
    assert {(frame.name, frame.module) for frame in callers} == {("<module>", "slow_to_import")}
    assert work.total("cpu-time") > 40 * MS


def test_a_thread_that_keeps_entering_python_from_c_never_looks_empty():
    """Up to 3.12 the top frame is found through the C stack, which is reused at once."""
    with under_setprofile(), record(rate=5000) as recording:
        burn_ticks(recording, 2500)

    assert not recording.profile.filter(function="<no Python frame>").samples
