"""A process pool's work stands under its submitter, in the merged profile."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from reporting import section, text_of
from sampling import cpu, label_values, names
from support import WITH_HELPERS, messages, run_python

from ddprof_native import Profile

APP = Path(__file__).parents[1] / "apps" / "process_pools.py"
STEP = "<process pool>"
METHODS = [pytest.param("fork", marks=pytest.mark.interpreter), "forkserver", "spawn"]


@pytest.fixture(scope="module", params=METHODS)
def ran(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pools")
    result = run_python(
        *("-m", "ddprof_native", "run", APP, request.param), env=WITH_HELPERS, cwd=folder
    )
    assert not [line for line in messages(result.stderr) if "lack" in line]
    profile = Profile.load(*folder.glob("*.pprof"))
    return SimpleNamespace(profile=profile, **json.loads(result.stdout))


def jobs_of(ran, task):
    return ran.profile.filter(function=STEP, labels={"origin task name": task})


def submitters(profile):
    """Each distinct list of the application's frames and the markers, up to the last step."""
    found = set()
    for sample in profile.samples:
        own = [f.name for f in sample.frames if f.file in (str(APP), "")]
        found.add(tuple(own[: len(own) - own[::-1].index(STEP)]))
    return found


@pytest.mark.parametrize("task", ["starts_the_worker", "comes_second", "light", "heavy"])
def test_a_tasks_jobs_have_their_cpu_under_it(ran, task):
    jobs = jobs_of(ran, task)
    # Both are by the worker's clock, and ours also takes in the call itself.
    assert 0.99 < cpu(jobs) / ran.cpu[task] < 1.25
    assert {stack[-3:] for stack in submitters(jobs)} == {(task, "offload", STEP)}
    assert label_values(jobs, "origin task id") == {ran.tasks[task]}
    assert label_values(jobs, "origin process id") == {ran.pid}
    assert str(ran.pid) not in label_values(jobs, "process id")


def test_a_submitters_frames_are_those_of_its_own_samples(ran):
    def frames(profile):
        return {f for s in profile.samples for f in s.frames if f.name == "starts_the_worker"}

    waiting = ran.profile.filter(labels={"task name": "starts_the_worker"}, function="offload")
    assert frames(jobs_of(ran, "starts_the_worker")) == frames(waiting) != set()


def context_of(profile):
    keys = ["tenant", "plan", "left", "span id", "local root span id", "trace id", "trace type"]
    keys += ["request id", "trace endpoint"]
    [found] = {tuple((k, s.labels[k]) for k in keys if k in s.labels) for s in profile.samples}
    return dict(found)


def test_each_job_has_its_own_submitters_context_and_no_other(ran):
    crunching = ran.profile.filter(function="crunch")
    assert context_of(crunching.filter(function="starts_the_worker", labels={"span id": 2})) == {
        "tenant": "acme",
        "span id": 2,
        "local root span id": 3,
        "trace id": f"{1 << 100:032x}",
        "request id": ran.requests["GET /first"],
        "trace endpoint": "GET /first",
    }
    assert context_of(crunching.filter(function="comes_second")) == {
        "plan": "é" * 100,
        "request id": ran.requests["GET /second"],
        "trace endpoint": "GET /second",
    }
    assert context_of(crunching.filter(function="traced")) == {
        "span id": 71,
        "local root span id": 70,
        "trace id": f"{7:032x}",
        "trace type": "web",
        "trace endpoint": "GET /traced",
    }
    assert context_of(crunching.filter(function="by_executor_map")) == {}


def test_the_worker_counts_no_request(ran):
    counts = {name: endpoint.count for name, endpoint in ran.profile.endpoints().items()}
    assert counts == {"GET /first": 1, "GET /second": 1}


def test_a_plain_thread_is_a_submitter(ran):
    jobs = ran.profile.filter(function="by_executor_map").filter(function="crunch")
    assert submitters(jobs) == {("<module>", "by_executor_map", STEP)}
    assert label_values(jobs, "origin process id") == {ran.pid}
    assert label_values(jobs, "origin task id") == {None}


def test_a_job_passes_on_its_own_origin(ran):
    assert submitters(jobs_of(ran, "through_threads")) == {
        ("through_threads", "offload", "<executor>", "in_a_thread_job", STEP)
    }
    inner = jobs_of(ran, "nested").filter(function="crunch")
    assert {(*stack[:3], *stack[-2:]) for stack in submitters(inner)} == {
        ("nested", "offload", STEP, "uses_a_pool_itself", STEP)
    }
    assert label_values(inner, "origin process id") == {ran.pid}


def test_each_method_of_a_pool(ran):
    jobs = ran.profile.filter(function="by_pool").filter(function="crunch")
    assert submitters(jobs) == {("<module>", "by_pool", "<lambda>", STEP)}
    assert label_values(jobs, "way") == set(ran.ways)
    assert label_values(jobs, "made") == {None}


def test_the_report_lists_the_work_under_its_submitter(ran):
    rows = "\n".join(section(text_of(ran.profile), "Process pool work"))
    assert " 1 GET /first from starts_the_worker\n" in rows
    assert " 1 heavy\n" in rows


def test_the_report_counts_a_task_once_for_all_its_workers(ran):
    rows = section(text_of(jobs_of(ran, "nested")), "Process pool work")
    assert len(label_values(jobs_of(ran, "nested"), "process id")) == 2
    assert rows[1].endswith(" 1 nested")


def test_the_report_does_not_add_a_threads_wait_to_the_job_that_it_waits_for(ran):
    both = ran.profile.filter(labels={"origin task name": "through_threads"})
    [in_process] = section(text_of(both), "Process pool work")[1:]
    [in_thread] = section(text_of(both), "Pool work")[1:]
    assert [in_process] == section(text_of(both.filter(function=STEP)), "Process pool work")[1:]
    assert in_thread.endswith("through_threads")


def test_the_report_names_a_plain_threads_work_after_its_code(ran):
    rows = section(text_of(ran.profile.filter(function="by_pool")), "Process pool work")
    assert rows[1].endswith(" ? <module> > by_pool > <lambda>")


def test_a_worker_keeps_nothing_of_what_started_it(ran):
    workers = [s for s in ran.profile.samples if s.labels["process id"] != str(ran.pid)]
    idle = [s for s in workers if "between_jobs" in names(s)]
    assert len({s.labels["process id"] for s in idle}) == 2
    assert {key for s in idle for key in s.labels if "thread" not in key} <= {
        "process id",
        "end_timestamp_ns",
    }
    for sample in workers:
        own = names(sample)[::-1]
        own = own[: own.index(STEP)] if STEP in own else own
        assert not {"starts_the_worker", "serve", "by_pool"} & set(own)
        assert "task id" not in sample.labels
