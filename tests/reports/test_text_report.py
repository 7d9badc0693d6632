"""The text report of profiles whose every figure is known, and of real recordings."""

import random
import sys
import threading
import time
from collections import Counter

import pytest
from pages import MS, TIMES, profile_of, sample, untimed
from reporting import durations, section, text_of

from ddprof_native import Frame, Profile, Sample, record
from ddprof_native._data.model import Header
from ddprof_native.reports import _frames, _labels, _units

LOOP = "main asyncio:BaseEventLoop.run_forever"


def report(*samples, kind=None, **options):
    return text_of(profile_of(samples), kind, **options)


def tree(text):
    [block] = [block for block in text.split("\n\n") if block.startswith("Call tree")]
    _, heading, *lines = block.splitlines()
    return [line[heading.index("function") :].split("  srv/")[0] for line in lines]


def test_functions_and_lines_have_self_and_total_and_a_recursion_counts_once():
    text = report(sample("f@1 g@5 f@2", 0, 60), sample("f@1 g@6", 60, 90), sample("f@1", 90, 100))
    assert section(text, "Hottest functions")[1:] == [
        "70.0 ms 70.0% 100.0 ms 100.0% f srv/app.py",
        "30.0 ms 30.0% 90.0 ms 90.0% g srv/app.py",
    ]
    assert section(text, "Hottest lines")[1:] == [
        "60.0 ms 60.0% 60.0 ms 60.0% f srv/app.py:2",
        "30.0 ms 30.0% 30.0 ms 30.0% g srv/app.py:6",
        "10.0 ms 10.0% 100.0 ms 100.0% f srv/app.py:1",
    ]


@pytest.mark.parametrize(
    "modules", [("__main__", "__mp_main__"), ("importlib._bootstrap", "_frozen_importlib")]
)
def test_a_function_is_one_under_both_names_of_its_module(modules):
    frames = [Frame("work", "/srv/app.py", 2, 0, 1, module) for module in modules]
    text = report(*(sample((frame,), 0, 10) for frame in frames))

    for title in "Hottest functions", "Hottest lines":
        _, row = section(text, title)
        assert "100.0%" in row
    assert len(set(map(_frames.across_versions, frames))) == 1
    assert len({_frames.with_module_name(frame).name for frame in frames}) == 1


def test_the_tree_folds_libraries_recursion_and_the_step_into_a_pool():
    samples = [
        sample("main json:dumps json:encode re:sub hook hook hook", 0, 50),
        sample("main json:dumps json:encode", 50, 60),
        sample("main asyncio:submit <executor> threading:boot concurrent:run job", 60, 100),
    ]
    assert tree(report(*samples)) == [
        "main",
        "├─ dumps  [json, re]",
        "│  hook",
        "└─ <executor>  [threading, concurrent]",
        "   job",
    ]
    assert "│  encode  json/x.py" in tree(report(*samples, fold=False))


def test_a_program_that_is_all_library_is_not_folded_away():
    assert len(tree(report(sample("tool:main tool:work", 0, 1)))) == 2


def test_a_deep_stack_takes_a_few_lines_and_keeps_both_ends():
    lines = tree(report(sample(" ".join(f"f{n}" for n in range(5000)), 0, 1)))
    assert lines == ["f0", "f1", "f2", "f3", "... 4,992 more", "f4996", "f4997", "f4998", "f4999"]


def test_a_wide_tree_says_what_it_leaves_out():
    text = report(sample("main big", 0, 1000), *(sample(f"main f{n}", 0, 4) for n in range(250)))
    assert "calls under 0.5% left out" in text
    assert tree(text) == ["main", "big"]


def test_twenty_waiting_tasks_do_not_pass_for_the_threads_time():
    tasks = [sample("main fetch", 0, 100, "awaiting", task_id=n) for n in range(20)]
    text = report(sample("main select", 0, 100, "blocked"), *tasks, kind="wall-time")
    assert "2.10 s, of which 100.0 ms in threads and 2.00 s in awaiting tasks" in text
    assert section(text, "Hottest functions, by threads'")[1].startswith("100.0 ms 100.0%")
    assert section(text, "Hottest functions, by awaiting")[1].startswith("2.00 s 100.0%")
    assert section(text, "Threads")[1].startswith("100.0 ms 0 - - - 100.0%")


def job(calls, start, end, task, name, **labels):
    origin = {"origin_task_id": task, "origin_task_name": name}
    return sample(f"{calls} <executor> work", start, end, thread="pool_0", **origin, **labels)


def queued(calls, start, end, task, name, **labels):
    stack = f"{LOOP} {calls} <executor_queue>"
    return sample(stack, start, end, "awaiting", task_id=task, task_name=name, **labels)


def test_pool_work_and_queue_time_go_by_the_pattern_of_a_name_or_else_by_code():
    text = report(
        job("get offload", 0, 30, 1, "GET /v2/users/17"),
        job("get offload", 30, 60, 1, "GET /v2/users/18"),
        queued("get offload", 0, 30, 1, "GET /v2/users/18"),
        job("panel offload", 60, 90, 2, "Task-2"),
        queued("page panel offload", 0, 60, 2, "Task-2"),
        job("chart offload", 90, 100, 3, "Task-3"),
        queued("page chart offload", 0, 90, 3, "Task-3"),
    )
    assert section(text, "Pool work by origin task")[1:] == [
        "60.0 ms 60.0% 60.0 ms 30.0 ms 2 15.0 ms GET /v2/users/*",
        "30.0 ms 30.0% 30.0 ms 60.0 ms 1 60.0 ms panel > offload",
        "10.0 ms 10.0% 10.0 ms 90.0 ms 1 90.0 ms chart > offload",
    ]


def test_pool_work_is_named_after_the_task_and_not_its_synchronous_caller():
    text = report(
        job("serve <executor> view", 0, 30, 1, "Task-1"),
        queued("serve <executor> view", 0, 20, 1, "Task-1"),
    )
    assert section(text, "Pool work by origin task")[1:] == [
        "30.0 ms 100.0% 30.0 ms 20.0 ms 1 20.0 ms view"
    ]


def test_pool_work_goes_by_endpoint_and_the_small_ones_add_up():
    jobs = [job("get", 0, 10 - n, n, f"Task-{n}", trace_endpoint=f"/{n}") for n in range(4)]
    assert section(report(*jobs, top=2), "Pool work by endpoint")[1:] == [
        "10.0 ms 29.4% 10.0 ms 0 1 0 /0 from get",
        "9.0 ms 26.5% 9.0 ms 0 1 0 /1 from get",
        "15.0 ms 44.1% 15.0 ms 0 2 0 (2 more)",
    ]


def test_pool_work_counts_time_that_names_no_task_but_not_as_a_task():
    thinned = {"overflow": "identity"}
    text = report(
        job("get", 0, 30, 1, "Task-1", endpoint="/thinned"),
        queued("get", 0, 10, 1, "Task-1", endpoint="/thinned"),
        sample("get <executor> work", 0, 60, thread="pool_0", endpoint="/thinned", **thinned),
        sample("get <executor_queue>", 0, 500, "awaiting", endpoint="/thinned", **thinned),
        job("get", 0, 10, 2, "Task-2", endpoint="/estimated"),
        sample("get <executor_queue>", 0, 400, "awaiting", endpoint="/estimated"),
        sample("get <executor_queue>", 0, 300, "awaiting", endpoint="/nameless"),
    )
    assert section(text, "Pool work by endpoint")[1:] == [
        "90.0 ms 90.0% 90.0 ms 510.0 ms 1+ 10.0 ms /thinned from get",
        "10.0 ms 10.0% 10.0 ms 400.0 ms 1+ ? /estimated from get",
        "0 0.0% 0 300.0 ms ? ? /nameless from get",
    ]


def test_pool_work_says_when_it_cannot_tell_a_job_from_other_work():
    unstitched = sample("work", 0, 10, origin_task_id=1, origin_task_name="Task-1")
    assert "left out." not in section(report(unstitched), "Pool work")[-1]
    text = report(unstitched, sample("work", 10, 90, overflow="identity"))
    assert section(text, "Pool work")[-1].endswith("lost their origin at a cap are left out.")


def test_stalls_are_grouped_by_the_line_that_took_most_of_each():
    task = {"task_id": 1, "task_name": "export 7"}
    text = report(
        sample(f"{LOOP} export@3", 0, 10, loop_stall=1, **task),
        sample(f"{LOOP} export@4 socket:recv", 10, 200, "blocked", loop_stall=1, **task),
        sample(f"{LOOP} export@4 socket:recv", 300, 600, "blocked", loop_stall=2, **task),
        sample(f"{LOOP} asyncio:step orm:connect", 0, 150, thread="other", loop_stall=1),
    )
    assert section(text, "Loop stalls: 3, for 650.0 ms")[1:] == [
        "500.0 ms 2 300.0 ms blocked export srv/app.py:4 in recv for export *",
        "150.0 ms 1 150.0 ms running connect orm/x.py:1",
    ]


def test_no_stalls_is_said_only_of_a_program_with_a_loop():
    assert "Loop stalls: none" in report(sample("main", 0, 1, task_id=1))
    assert "Loop stalls: none" in report(sample("main", 0, 1, "awaiting"))
    assert "Loop stalls" not in report(sample("main", 0, 1))


@pytest.mark.parametrize(
    ("loss", "said"),
    [("lost_labels", "unknown"), ("dropped_windows", "unknown"), ("lost_identities", "none")],
)
def test_no_stalls_is_not_said_where_one_could_have_been_lost(loss, said):
    text = text_of(profile_of([sample("main", 0, 1, task_id=1)], comments=(f"{loss}=1",)))
    assert f"Loop stalls: {said}" in text


def test_a_thinned_timeline_is_stated_and_is_not_taken_for_a_shortage_of_cpus():
    samples = [
        sample("hog", 0, 25, thread="pool_0"),
        untimed(sample("hog", 25, 100, thread="pool_0")),
        sample("main", 0, 100, "gil-wait"),
    ]
    text = text_of(profile_of(samples, comments=("lost_timestamps=1",)))
    assert section(text, "Profile of")[-1] == "The timeline holds 62.5% of the threads' time"
    assert section(text, "GIL waits")[-1].startswith("75.0 ms 75.0% with no holder known")


def test_a_threads_shares_of_each_state_of_gc_and_of_exceptions():
    text = report(
        sample("main", 0, 30, handling_exception="true"),
        sample("main <GC>", 30, 40),
        sample("main", 40, 45, "native"),
        sample("main", 45, 60, "gil-wait"),
        sample("main", 60, 98, "blocked"),
        sample("main", 98, 100, "unknown"),
    )
    assert section(text, "Threads") == [
        "elapsed CPU running native gil-wait blocked unknown GC except thread",
        "100.0 ms 45.0 ms 40.0% 5.0% 15.0% 38.0% 2.0% 10.0% 30.0% MainThread",
    ]


def test_a_crowd_of_threads_is_one_row():
    text = report(*(sample("main", 0, 10, thread=f"pool_{n}") for n in range(500)))
    assert section(text, "Threads")[1:] == ["5.00 s 5.00 s 100.0% - - - - - pool_* (500 threads)"]


def test_a_gil_wait_is_shared_among_those_who_ran_meanwhile():
    text = report(
        sample("serve", 20, 120, "gil-wait"),
        sample("render json:dumps", 0, 80, thread="pool_0", trace_endpoint="/invoice"),
        sample("tidy", 80, 110, thread="janitor"),
        sample("hash", 0, 200, "native", thread="hasher"),
        sample("later", 120, 200, thread="janitor"),
    )
    assert section(text, "GIL waits: 100.0 ms") == [
        "100.0 ms MainThread waited",
        "60.0 ms 60.0% behind pool_0 in render (srv/app.py) for /invoice",
        "30.0 ms 30.0% behind janitor in tidy (srv/app.py)",
        "10.0 ms 10.0% with no holder seen as when CPUs are short",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_gil_holders_agree_with_a_count_tick_by_tick(seed):
    rng = random.Random(seed)
    holders, waiters = ["ann", "bob", "cy"], [f"w_{n}" for n in range(8)]
    held, samples, truth = [], [], Counter()
    while len(held) < 60:
        name, length = rng.choice(holders), rng.randint(1, 9)
        samples.append(sample("f", len(held), len(held) + length, thread=name))
        held += [name] * length
    for name in waiters:
        cuts = sorted(rng.sample(range(60), 6))
        for start, end in zip(cuts[::2], cuts[1::2], strict=True):
            samples.append(sample("g", start, end, "gil-wait", thread=name))
            truth.update(held[start:end])
    rng.shuffle(samples)
    first, *lines = section(report(*samples, top=3), "GIL waits")
    assert first.endswith("w_* (8 threads) waited")
    seen = {line.split()[4]: durations(line)[0] / MS for line in lines}
    assert seen == {name: ticks for name, ticks in truth.items() if ticks >= truth.total() / 100}


def test_without_a_timeline_no_holder_is_guessed():
    samples = [sample("a", 0, 5, "gil-wait"), sample("b", 0, 5, thread="pool_0")]
    for each in samples:
        del each.labels["end_timestamp_ns"]
    assert section(report(*samples), "GIL waits") == [
        "5.0 ms MainThread waited",
        "Record with `timeline` on to see who held it.",
    ]


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs a GIL")
def test_a_real_waiter_is_found_behind_the_real_holder():
    done = threading.Event()

    def hog():
        while not done.is_set():
            sum(range(200))

    def wait():
        for _ in range(40):  # each return from sleep waits out a switch interval
            time.sleep(0.001)
        done.set()

    threads = [threading.Thread(target=job, name=job.__name__) for job in (hog, wait)]
    with record() as recording:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    lines = section(text_of(recording.profile), "GIL waits")
    first_holder = lines[[line.endswith(" wait waited") for line in lines].index(True) + 1]
    assert "behind hog" in first_holder
    assert "<locals>.hog" in first_holder


def test_unreadable_samples_and_losses_are_stated():
    rows = [("<unreadable>", 3), ("main", 197)]
    header = Header(units={"wall-samples": "count"}, comments=("lost_stacks=1200",))
    samples = [Sample((Frame(name),), {"wall-samples": ticks}, {}) for name, ticks in rows]
    assert section(text_of(Profile(header, samples)), "Profile of") == [
        "Total wall-samples: 200",
        "Unreadable: 3 of 200 samples (1.5%)",
        "Lost at the profiler's caps: 1,200 stacks",
    ]


def test_a_leak_shows_by_its_label_though_it_uses_no_cpu():
    units = TIMES | {"alloc-space": "bytes", "heap-space": "bytes"}
    busy = [sample("work", 0, 10, endpoint=f"/{n}") for n in range(5)]
    memory = {"alloc-space": 4 << 20, "heap-space": 3 << 20}
    leak = Sample((Frame("keep", "app.py", 9),), memory, {"endpoint": "/leak"})
    text = text_of(profile_of([*busy, leak], units), top=2)
    assert section(text, "Live heap: 3.0 MiB")[1] == "3.0 MiB 100.0% 3.0 MiB 100.0% keep app.py:9"
    assert "0 0.0% 4.0 MiB 100.0% 3.0 MiB 100.0% /leak" in section(text, "By endpoint")
    assert "Threads" not in text_of(profile_of([*busy, leak], units), "heap-space")


@pytest.mark.parametrize(
    ("file", "library"),
    [
        ("/srv/.venv/lib/python3.12/site-packages/fastapi/routing.py", "fastapi"),
        ("/usr/lib/python3/dist-packages/six.py", "six"),
        ("/opt/conda/lib/python3.14t/asyncio/events.py", "asyncio"),
        ("/usr/lib64/python3.11/threading.py", "threading"),
        ("<frozen importlib._bootstrap>", "importlib"),
        ("/usr/local/go/src/net/http/server.go", "net"),
        ("/home/a/go/pkg/mod/github.com/x/y@v1.2.0/z.go", "github.com/x/y"),
        ("/app/node_modules/a/node_modules/@b/c/index.js", "@b/c"),
        ("/home/a/go/src/example.com/app/main.go", ""),
        ("/srv/my-site-packages/app.py", ""),
        ("/srv/lib/app.py", ""),
        ("<string>", ""),
    ],
)
def test_a_library_is_known_by_its_path(file, library):
    assert _frames.library_of(Frame("f", file)) == library


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("ThreadPoolExecutor-0_12", "ThreadPoolExecutor-*_*"),
        ("GET /v2/s3/42", "GET /v2/s3/*"),
        ("job 123e4567-e89b-12d3-a456-426614174000", "job *"),
        ("facade", "facade"),
    ],
)
def test_names_of_one_family_have_one_pattern(name, pattern):
    assert _labels.name_pattern(name) == pattern


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (999_999_999, "nanoseconds", "1.00 s"),
        (-1_500_000, "nanoseconds", "-1.5 ms"),
        (42, "microseconds", "42.0 us"),
        (1023, "bytes", "1023 B"),
        (3 << 29, "bytes", "1.5 GiB"),
        (1234567, "count", "1,234,567"),
    ],
)
def test_a_value_is_shown_in_its_unit(value, unit, text):
    assert _units.amount(value, unit) == text


def test_the_overview_says_how_much_wall_time_overlaps_a_submitters_wait():
    waits, works = sample("main submit", 0, 100, "blocked"), sample("work", 10, 90, thread="worker")
    frames = (*waits.frames, Frame("<process pool>"), *works.frames)
    text = report(waits, Sample(frames=frames, values=works.values, labels=works.labels))
    assert "80.0 ms of that is process pools' jobs, which overlap their submitters' waits" in text
