"""Totals are exact at any rate and in any pattern, while few stacks are captured."""

import asyncio
import threading
import time

import pytest
from raising import COLUMN, NEEDS_MONITORING, by_label, counts, fail, profile_of
from support import TIMEOUT, wait_until

from ddprof_native import Profile, Profiler, labels, record, set_trace_context

pytestmark = NEEDS_MONITORING


class Common(Exception):
    pass


class Rare(Exception):
    pass


COMMON, RARE = f"{__name__}.Common", f"{__name__}.Rare"


def profiler_in(folder, **settings):
    settings = {"upload_interval": "30m", "upload_timeout": TIMEOUT} | settings
    return Profiler(exceptions=True, output_prefix=folder / "p", **settings)


@pytest.fixture(params=["recording", "profiler"])
def observe(request, tmp_path):
    """A profiler has a far smaller budget of captures than a recording."""

    def with_profiler(work):
        with profiler_in(tmp_path):
            work()
        return Profile.load(tmp_path).filter(function="fail")

    if request.param == "profiler":
        return with_profiler
    return lambda work: profile_of(work).filter(function="fail")


def callers(count):
    """Functions that differ only in their names, each of which calls fail()."""
    names = [f"caller{number}" for number in range(count)]
    scope = {"fail": fail}
    exec("\n".join(f"def {name}(*given): fail(*given)" for name in names), scope)
    return [scope[name] for name in names]


def by_caller(profile):
    return counts(profile, lambda sample: sample.frames[-2].name)


@pytest.mark.parametrize("times", [0, 3, 1000])
def test_a_recording_has_the_programs_and_none_of_the_profilers(times):
    assert profile_of(lambda: fail(times)).total(COLUMN) == times


def test_a_burst_hides_no_rare_type_from_the_same_line(observe):
    def work():
        for times, kind in [(500_000, Common), (1, Rare)] * 2:
            fail(times, kind)

    assert by_label(observe(work)) == {COMMON: 1_000_000, RARE: 2}


@pytest.mark.parametrize("period", [2, 100])
def test_callers_that_take_turns_each_get_their_own(period, observe):
    functions, turns = callers(period), 100_000 // period
    profile = observe(lambda: [function() for function in functions * turns])
    assert by_caller(profile) == {function.__name__: turns for function in functions}


def test_labels_that_take_turns_on_one_path_share_it_fairly():
    """These shares are estimates. A fixed, even gap would give one label nearly all."""

    def work():
        for _ in range(100_000):
            for tenant in "ab":
                with labels(tenant=tenant):
                    fail()

    found = by_label(profile_of(work), "tenant")
    assert found.total() == 200_000
    assert found["a"] == pytest.approx(100_000, rel=0.15)  # six standard deviations


def test_types_stay_exact_with_more_paths_than_can_be_captured(tmp_path):
    functions = callers(6000)
    with profiler_in(tmp_path):
        for function in functions:
            function(3, Common)
        fail(2, Rare)
    profile = Profile.load(tmp_path).filter(function="fail")
    assert by_label(profile) == {COMMON: 18_000, RARE: 2}


def test_the_total_stays_exact_with_more_types_than_can_be_captured(tmp_path):
    kinds = [type(f"Error{number}", (Exception,), {}) for number in range(3000)]
    with profiler_in(tmp_path):
        for kind in kinds:
            fail(5, kind)
    assert Profile.load(tmp_path).filter(function="fail").total(COLUMN) == 15_000


def test_captures_are_bounded_by_time_and_not_by_the_rate(tmp_path):
    """Each has a span of its own, so each capture shows as one."""
    functions = callers(2000)
    with profiler_in(tmp_path):
        start = time.monotonic()
        for span in range(1, 200_001):
            with set_trace_context(1, span):
                functions[span % 2000]()
        rounds = time.monotonic() - start + 2
    spans = by_label(Profile.load(tmp_path).filter(function="fail"), "span id")
    assert spans.total() == 200_000
    assert 400 <= len(spans) <= 1400 * rounds


def test_a_task_or_a_span_gets_only_what_it_was_seen_to_raise(observe):
    """A capture stands for many exceptions, and the others may have been anyone's."""

    async def handle(span):
        with labels(tenant="acme"), set_trace_context(1, span):
            fail(50, Common)

    async def main():
        for span in range(1, 1001):
            await asyncio.create_task(handle(span))

    profile = observe(lambda: asyncio.run(main()))
    assert by_label(profile, "tenant") == {"acme": 50_000}
    for identity in "span id", "task name":
        found = by_label(profile, identity)
        del found[None]
        assert max(found.values()) == 50


@pytest.mark.parametrize(("count", "each", "at_once"), [(600, 3, 20), (4, 100_000, 4)])
def test_threads(count, each, at_once, observe):
    def work():
        for _ in range(count // at_once):
            threads = [threading.Thread(target=fail, args=(each, Common)) for _ in range(at_once)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()

    assert by_label(observe(work)) == {COMMON: count * each}


def test_recorders_that_overlap_each_count_their_own_time(tmp_path):
    with profiler_in(tmp_path):
        fail(10_000, Common)
        with record(exceptions=True) as outer:
            fail(20_000, Common)
            with record(exceptions=True) as inner, record() as without:
                fail(40_000, Common)
            fail(1, Common)
        fail(2, Common)
    profiles = Profile.load(tmp_path), outer.profile, inner.profile
    assert [by_label(profile)[COMMON] for profile in profiles] == [70_003, 60_001, 40_000]
    assert COLUMN not in without.profile.samples[0].values


def test_each_window_has_its_own(tmp_path):
    amounts = [100_000, 3, 0, 50_000]
    with profiler_in(tmp_path) as profiler:
        for times in amounts:
            fail(times, Common)
            profiler.flush()
    windows = map(Profile.load, sorted(tmp_path.glob("*.pprof")))
    assert [by_label(window)[COMMON] for window in windows] == [*amounts, 0]


def test_windows_that_close_during_a_flood_lose_none(tmp_path):
    total = 0
    with profiler_in(tmp_path, upload_interval="50ms") as profiler:
        while profiler.stats()["uploads_ok"] < 8:
            fail(50_000, Common)
            total += 50_000
    assert profiler.stats()["uploads_dropped"] == 0
    assert by_label(Profile.load(tmp_path))[COMMON] == total


def test_a_flood_does_not_thin_out_what_comes_in_a_later_round(tmp_path):
    def work(tenant, times):
        with labels(tenant=tenant):
            fail(times, Common)

    with profiler_in(tmp_path) as profiler:
        for tenant, times in ("flood", 300_000), ("later", 3):
            work(tenant, times)
            for seconds in (1.1, 0) if tenant == "flood" else ():
                time.sleep(seconds)
                goal = profiler.stats()["ticks"] + 2
                wait_until(lambda goal=goal: profiler.stats()["ticks"] >= goal)
    found = by_label(Profile.load(tmp_path).filter(function="fail"), "tenant")
    assert found == {"flood": 300_000, "later": 3}
