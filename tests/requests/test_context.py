"""set_trace_context() and labels() follow the task and the job, not the thread."""

import asyncio
import contextvars
import gc
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop
from processes import switched_on
from sampling import (
    after_ticks,
    burn_seen,
    burn_ticks,
    current_labels,
    inside,
    label_values,
    of_task,
    share,
    wait_ticks,
)
from support import IS_SANITIZED, TIMEOUT, burn, run_code, until

from ddprof_native import Profile, clear_trace_context, labels, record, set_trace_context

interpreter = pytest.mark.interpreter

TRACE = 0x0123456789ABCDEF_FEDCBA9876543210


def work(recording):
    burn_ticks(recording, 5)


def span():
    return current_labels().get("span id")


@pytest.fixture(autouse=True)
def no_span_left_behind():
    yield
    clear_trace_context()


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((TRACE, 0xAB, 0xCD), {}),
        ((f"{TRACE:032x}", "00000000000000ab", "cd"), {}),
        ((f"0X{TRACE:X}", "0xAB", 0xCD), {}),
        ((TRACE,), {"local_root_span_id": 0xCD, "span_id": "ab"}),
        ((), {"trace_id": TRACE, "span_id": 0xAB, "local_root_span_id": "CD"}),
    ],
)
def test_ids_are_ints_or_hex(arguments, keywords):
    with set_trace_context(*arguments, **keywords):
        assert current_labels() == {
            "trace id": "0123456789abcdeffedcba9876543210",
            "span id": 0xAB,
            "local root span id": 0xCD,
        }


@interpreter
def test_the_largest_ids_keep_every_bit_and_a_root_is_not_guessed():
    with set_trace_context(2**128 - 1, 2**64 - 1, None):
        found = current_labels()

    assert found.keys() == {"trace id", "span id"}
    assert (found["trace id"], found["span id"] % 2**64) == ("f" * 32, 2**64 - 1)


@pytest.mark.parametrize(
    ("arguments", "error", "names"),
    [
        ((0, 1), ValueError, "trace_id"),
        ((-1, 1), ValueError, "trace_id"),
        ((2**128, 1), ValueError, "trace_id"),
        (("1" + "0" * 32, 1), ValueError, "trace_id"),
        ((1, 2**64), ValueError, "span_id"),
        ((1, "0" * 16), ValueError, "span_id"),
        *(((1, text), ValueError, "span_id") for text in ("", "0x", "g", " 1", "1\0", "\ud800")),
        ((1, 1, 0), ValueError, "local_root_span_id"),
        *(((1, value), TypeError, "span_id") for value in (None, 1.0, True, b"1")),
        ((1,), TypeError, "takes"),
        ((1, 1, 1, 1), TypeError, "takes"),
    ],
)
def test_a_bad_id_is_named(arguments, error, names):
    with pytest.raises(error, match=rf"\b{names}\b"):
        set_trace_context(*arguments)


@pytest.mark.parametrize("keywords", [{"span_id": 3}, {"parent": 3}, {"span_id": 0}])
def test_a_refused_call_changes_nothing(keywords):
    with set_trace_context(1, 1):
        with pytest.raises(TypeError):
            set_trace_context(2, 2, **keywords)
        assert span() == 1


@interpreter
def test_a_span_lasts_until_the_next_call_or_the_end_of_its_block():
    set_trace_context(1, 1)
    assert span() == 1
    with pytest.raises(KeyError), set_trace_context(1, 2):
        assert span() == 2
        clear_trace_context()
        assert current_labels() == {}
        raise KeyError
    assert span() == 1
    clear_trace_context()
    clear_trace_context()
    assert current_labels() == {}


def test_inner_labels_beat_outer_ones_and_none_removes():
    with labels({"tenant": "acme", "plan name": "free"}, region="eu"):
        with labels(tenant="zeta", region=None, absent=None):
            assert current_labels() == {"tenant": "zeta", "plan name": "free"}
        with labels(), labels(None), labels({}):
            assert current_labels() == {"tenant": "acme", "plan name": "free", "region": "eu"}
    assert current_labels() == {}


def test_a_keyword_beats_the_mapping_and_any_mapping_will_do():
    with labels(types.MappingProxyType({"a": "mapping", "b": "mapping"}), a="keyword", mapping="m"):
        assert current_labels() == {"a": "keyword", "b": "mapping", "mapping": "m"}


def test_values_become_strings_of_at_most_256_bytes_of_whole_characters():
    with labels(number=7, flag=False, long="x" * 300, wide="支" * 100, empty=""):
        assert current_labels() == {
            "number": "7",
            "flag": "False",
            "long": "x" * 253 + "...",
            "wide": "支" * 84 + "...",
        }


def test_what_utf8_cannot_hold_harms_no_other_label():
    with labels({"a\0b": "nul\0inside", "lone": "\ud800", "last": "whole"}):
        found = current_labels()

    assert len(found) == 3
    assert found["last"] == "whole"


def test_32_labels_fit_and_no_more():
    most = {f"{n:0128}": "v" * 256 for n in range(32)}
    with pytest.raises(ValueError, match="at most 32"):
        labels(most, extra=1)
    with labels(most), set_trace_context(1, 2, 3):
        with pytest.raises(ValueError, match="at most 32"), labels(extra=1):
            pass
        assert current_labels().items() > most.items()


class Unprintable:
    def __str__(self):
        raise ZeroDivisionError


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        *((({key: "x"},), ValueError) for key in ("span id", "thread name", "loop stall")),
        *((({key: "x"},), ValueError) for key in ("", "k" * 129, "pprof::base")),
        (({1: "x"},), TypeError),
        (([("a", "b")],), TypeError),
        (({}, {}), TypeError),
        (({"a": Unprintable()},), ZeroDivisionError),
    ],
)
def test_bad_labels_are_refused(arguments, error):
    with pytest.raises(error):
        labels(*arguments)


def test_labels_take_effect_on_entry_and_may_be_used_again_but_not_at_once():
    block = labels(tenant="acme")
    assert current_labels() == {}
    for _ in range(2):
        with block:
            with pytest.raises(RuntimeError, match="already open"), block:
                pass
            assert current_labels() == {"tenant": "acme"}
    assert current_labels() == {}


def test_a_generator_may_be_closed_in_another_context():
    def rows():
        with labels(tenant="acme"), set_trace_context(1, 1):
            yield

    generator = rows()
    contextvars.Context().run(next, generator)
    with labels(tenant="zeta"):
        generator.close()
        assert current_labels() == {"tenant": "zeta"}


def test_a_label_keeps_nothing_of_the_applications_alive():
    value = threading.Event()
    reference = weakref.ref(value)
    with labels(tenant=value):
        del value
        gc.collect()
        assert reference() is None


def test_both_work_with_no_profiler_and_start_none():
    source = """
        import os, ddprof_native
        with ddprof_native.labels(tenant="acme"), ddprof_native.set_trace_context(1, 2):
            ddprof_native.clear_trace_context()
        print(len(os.listdir("/proc/self/task")))
    """
    result = run_code(source)

    assert (result.stdout, result.stderr) == ("1\n", "")


@interpreter
@pytest.mark.parametrize("count", [1, 20, 40, 5000])
def test_they_are_found_among_any_number_of_other_variables(count):
    def among_others():
        for n in range(count):
            contextvars.ContextVar(f"other {n}").set(n)
        assert current_labels() == {}
        with labels(tenant="acme"), set_trace_context(1, 2):
            assert current_labels() == {"tenant": "acme", "span id": 2, "trace id": f"{1:032x}"}

    contextvars.Context().run(among_others)


def context_of(sample):
    return sample.labels.get("span id"), sample.labels.get("tenant")


def contexts(profile):
    return set(map(context_of, profile.samples))


@interpreter
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_interleaved_requests_that_share_a_worker_never_swap_contexts(ddprof, run):
    def for_a():
        burn(0.0003)

    def for_b():
        burn(0.0003)

    def for_nobody():
        burn(0.0003)

    async def request(pool, function):
        for _ in range(150):
            function()
            await asyncio.get_running_loop().run_in_executor(pool, function)

    async def traced(number, *arguments):
        with set_trace_context(number, number), labels(tenant=number):
            await request(*arguments)

    async def main(pool):
        await asyncio.gather(
            traced(1, pool, for_a), traced(2, pool, for_b), request(pool, for_nobody)
        )

    with ThreadPoolExecutor(1) as pool:
        run(main(pool))

    profile = ddprof.stop()
    assert contexts(inside(profile, for_a)) == {(1, "1")}
    assert contexts(inside(profile, for_b)) == {(2, "2")}
    assert contexts(inside(profile, for_nobody)) == {(None, None)}


@interpreter
def test_a_child_keeps_its_context_awake_or_suspended_once_the_parents_block_has_ended(ddprof):
    async def child():
        work(ddprof)
        await asyncio.to_thread(wait_ticks, ddprof)

    async def parent():
        with set_trace_context(1, 2), labels(tenant="acme"):
            task = asyncio.create_task(child(), name="child")
        afterwards()
        await task

    def afterwards():
        work(ddprof)

    asyncio.run(parent())

    profile = ddprof.stop()
    assert contexts(of_task(profile, "child").filter(awaiting=True)) == {(2, "acme")}
    assert contexts(inside(of_task(profile, "child"), work)) == {(2, "acme")}
    assert contexts(inside(profile, afterwards).filter(awaiting=False)) == {(None, None)}


@interpreter
def test_suspended_tasks_each_carry_their_own():
    async def request(number):
        with set_trace_context(number, number), labels(tenant=number):
            await asyncio.Event().wait()

    async def main():
        tasks = [asyncio.create_task(request(n), name=str(n)) for n in range(1, 101)]
        await asyncio.sleep(0)
        with record() as recording:
            await asyncio.to_thread(wait_ticks, recording)
        assert tasks
        return recording.profile

    samples = inside(asyncio.run(main()), request).samples
    assert {(s.labels["task name"], *context_of(s)) for s in samples} == {
        (str(n), n, str(n)) for n in range(1, 101)
    }


@interpreter
def test_a_job_has_the_context_at_submit_and_its_worker_keeps_nothing(ddprof):
    """Where threads inherit a context, the worker is born with that of the first submit."""

    def first():
        assert left.wait(TIMEOUT)
        work(ddprof)
        set_trace_context(9, 9)

    left = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with set_trace_context(1, 2), labels(tenant="acme"):
            future = pool.submit(first)
        left.set()
        future.result()
        with record() as later:
            wait_ticks(later, 5)
            pool.submit(work, later).result()

    assert contexts(inside(inside(ddprof.stop(), first), work)) == {(2, "acme")}
    assert inside(later.profile, work).samples
    assert contexts(later.profile) == {(None, None)}


@interpreter
def test_a_job_sees_none_of_its_submitters_other_variables(ddprof):
    variable = contextvars.ContextVar("variable", default="unset")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        variable.set("submitter's")
        with labels(tenant="acme"):
            assert pool.submit(variable.get).result() == "unset"


@interpreter
def test_a_plain_thread_inherits_only_if_python_says_so(ddprof):
    with labels(tenant="acme"):
        thread = threading.Thread(target=work, args=(ddprof,))
        thread.start()
    thread.join()

    inherits = getattr(sys.flags, "thread_inherit_context", False)
    assert label_values(inside(ddprof.stop(), work), "tenant") == {"acme" if inherits else None}


def test_cpu_splits_by_label_within_one_function(ddprof):
    used = {"small": 0, "large": 0}
    for _ in range(10):
        for tenant, seconds in ("small", 0.01), ("large", 0.03):
            with labels(tenant=tenant):
                used[tenant] += burn_seen(ddprof, seconds)

    burning = inside(ddprof.stop(), burn_seen)
    large = share(burning, lambda sample: sample.labels["tenant"] == "large", "cpu-time")
    assert large == pytest.approx(used["large"] / sum(used.values()), abs=0.08)


@interpreter
def test_labels_end_with_their_block_though_it_ends_as_the_sampler_wakes(ddprof):
    def within():
        time.sleep(0.0001)

    def after():
        time.sleep(0.0001)

    for _ in until(after_ticks(ddprof, 3000)):
        for _ in range(20):
            with labels(part="within"):
                within()
            after()

    profile = ddprof.stop()
    assert share(inside(profile, within), lambda s: "part" not in s.labels, "wall-samples") < 0.003
    assert share(inside(profile, after), lambda s: "part" in s.labels, "wall-samples") < 0.003


@interpreter
def test_a_forked_child_keeps_its_context_and_can_set_another(ddprof_agent):
    source = """
        import os, sys
        from ddprof_native import labels, set_trace_context
        def inherited(): burn()
        def own(): burn()
        with labels(tenant="acme"), set_trace_context(1, 2):
            if os.fork() == 0:
                inherited()
                set_trace_context(1, 3)
                own()
                sys.exit()
        os.wait()
    """
    run_code(source, env=switched_on(ddprof_agent.url))

    child = ddprof_agent.wait(2)[0].profile
    assert contexts(child.filter(function="inherited")) == {(2, "acme")}
    assert contexts(child.filter(function="own")) == {(3, "acme")}


@pytest.mark.slow
@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer holds freed memory back")
def test_a_million_distinct_spans_and_labels_leave_memory_flat(tmp_path):
    source = """
        from ddprof_native import Profiler, labels, set_trace_context

        def resident():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * 4096

        with Profiler(rate=1000, max_overhead=0) as profiler:
            for batch in range(12):
                for n in range(batch * 100_000 + 1, (batch + 1) * 100_000 + 1):
                    with set_trace_context(n << 64, n, n), labels(request=n):
                        pass
                profiler.flush()
                print(resident())
    """
    result = run_code(source, env={"DDPROF_NATIVE_OUTPUT_PREFIX": tmp_path / "profile"})
    sizes = list(map(int, result.stdout.split()))

    print(f"resident memory grew by {sizes[-1] - sizes[1]} bytes")
    assert sizes[-1] - sizes[1] < 2_000_000  # 2 bytes for each
    assert label_values(Profile.load(*tmp_path.iterdir()), "request") != {None}
