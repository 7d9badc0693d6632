import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    TIMEOUT,
    burn_until_sampled,
    function_names,
    messages,
    run_code,
    wait_until,
)

import ddprof_native
from ddprof_native import Profile, Profiler, ProfilerError, record


def first_job():
    burn_until_sampled()


def second_job():
    burn_until_sampled()


@pytest.fixture
def profiler(tmp_path):
    profiler = Profiler(output_prefix=tmp_path / "out", rate=1000, upload_timeout=TIMEOUT)
    yield profiler
    profiler.stop(flush=False)


def test_every_public_name_resolves_and_no_other_does():
    assert all(getattr(ddprof_native, name).__doc__ for name in ddprof_native.__all__)
    assert not hasattr(ddprof_native, "Settings")


def test_a_second_start_raises_and_leaves_the_first_running(profiler, tmp_path):
    other = Profiler(output_prefix=tmp_path / "other")
    with profiler:
        for again in (profiler, other):
            with pytest.raises(ProfilerError, match="already running"):
                again.start()
        other.stop()
        first_job()
    [path] = tmp_path.iterdir()
    assert "first_job" in function_names(Profile.load(path))


def test_a_stopped_profiler_starts_again_with_nothing_carried_over(ddprof_agent):
    profiler = Profiler(agent_url=ddprof_agent.url, rate=1000)
    for job in (first_job, second_job):
        with profiler:
            job()
        profiler.stop()
        profiler.flush()
    jobs = [function_names(u.profile) & {"first_job", "second_job"} for u in ddprof_agent.wait(2)]
    assert jobs == [{"first_job"}, {"second_job"}]


def test_stop_without_a_flush_sends_nothing(profiler, tmp_path):
    profiler.start()
    wait_until(lambda: profiler.stats()["samples"])
    profiler.stop(flush=False)
    assert not list(tmp_path.iterdir())


def test_stats_have_the_same_keys_before_during_and_after(profiler):
    before = profiler.stats()
    with profiler:
        wait_until(lambda: profiler.stats()["ticks"])
        during = profiler.stats()
    after = profiler.stats()
    assert before.keys() == during.keys() == after.keys()
    assert (before["ticks"], before["rate"]) == (0, 1000)
    assert (after["uploads_ok"], after["last_error"]) == (1, None)


def test_the_switch_turns_start_off_but_not_record(profiler, tmp_path, monkeypatch):
    monkeypatch.setenv("DDPROF_NATIVE_ENABLED", " Off ")
    with profiler, record() as recording:
        first_job()
    assert profiler.stats()["ticks"] == 0
    assert not list(tmp_path.iterdir())
    assert "first_job" in function_names(recording.profile)


@pytest.mark.interpreter
def test_threads_racing_to_start_and_stop_leak_nothing(profiler):
    def cycle(_):
        for _ in range(50):
            try:
                profiler.start()
            except ProfilerError as error:
                assert "already running" in str(error)
            profiler.stats()
            profiler.stop(flush=False)

    def held_by_process():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    cycle(None)
    threads, descriptors = held_by_process()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cycle, range(4)))
    wait_until(lambda: held_by_process()[0] <= threads)
    assert held_by_process()[1] <= descriptors


@pytest.mark.interpreter
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("raise SystemExit(3)", 3), ("1/0", 1)])
def test_the_last_window_is_flushed_at_exit(ending, status, ddprof_agent):
    source = f"""
        from ddprof_native import Profiler
        Profiler(agent_url={ddprof_agent.url!r}, rate=1000).start()
        burn_until_sampled()
        {ending}
    """
    run_code(source, status=status)
    [upload] = ddprof_agent.wait()
    assert "burn" in function_names(upload.profile)


@pytest.mark.parametrize(("level", "count"), [("warning", 1), ("error", 0)])
def test_a_bad_variable_is_reported_once_if_the_level_allows(level, count, tmp_path):
    source = f"""
        from ddprof_native import Profiler
        for _ in range(3):
            with Profiler(output_prefix="{tmp_path}/out", log_level={level!r}):
                pass
    """
    result = run_code(source, env={"DDPROF_NATIVE_RATE": "fast"})
    assert ["DDPROF_NATIVE_RATE" in line for line in messages(result.stderr)] == [True] * count
    assert result.stdout == ""


def test_recordings_nest_and_take_nothing_from_a_profiler(profiler, tmp_path):
    with profiler, record() as outer:
        first_job()
        with record() as inner:
            second_job()
    jobs = {"first_job", "second_job"}
    assert function_names(inner.profile) & jobs == {"second_job"}
    assert function_names(outer.profile) >= jobs
    assert function_names(Profile.load(*tmp_path.iterdir())) >= jobs


def test_record_ignores_the_environment_and_takes_only_sampling_keywords(monkeypatch):
    monkeypatch.setenv("DDPROF_NATIVE_TIMELINE", "false")
    for keywords, stamped in (({}, True), ({"timeline": False}, False)):
        with record(**keywords) as recording:
            burn_until_sampled()
        assert any("end_timestamp_ns" in s.labels for s in recording.profile.samples) == stamped
    with pytest.raises(TypeError, match="service"):
        record(service="shop")


def test_a_recording_used_out_of_turn_says_so():
    recording = record()
    with pytest.raises(ProfilerError, match="not started"):
        recording.stop()
    with recording, pytest.raises(ProfilerError, match="ready once"):
        _ = recording.profile
    with pytest.raises(ProfilerError, match="used once"), recording:
        pass
    assert recording.stop() is recording.profile


def test_a_running_profiler_is_kept_alive(tmp_path):
    profiler = Profiler(output_prefix=tmp_path / "out")
    profiler.start()
    reference = weakref.ref(profiler)
    del profiler
    gc.collect()
    reference().stop()
    assert reference() is None
