"""CPU goes to the work that used it, by its own clock. `make accuracy` has the long form."""

import asyncio
import collections
import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import started_code
from sampling import MS, burn_ticks, cpu, inside, label_values, names, of_thread, wall
from support import WITH_HELPERS, burn, run_code, until
from timers import KERNEL_HZ

from ddprof_native import Profile, Profiler, _native, labels, record, set_trace_context
from testbed import handlers, ours, services, truth

pytestmark = pytest.mark.interpreter

needs_timers = pytest.mark.skipif(bool(_native.find_timer_obstacle()), reason="no CPU timers")
either_way = pytest.mark.parametrize("cpu_timers", [True, False], ids=["timers", "ticks"])


@contextlib.contextmanager
def on_one_core():
    """Threads that start meanwhile stay there, the sampler too."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def timed(work, *arguments):
    start = time.thread_time_ns()
    work(*arguments)
    return time.thread_time_ns() - start


def shares_of_truth(service, seconds, **settings):
    handlers.calibrate()
    with record(rate=KERNEL_HZ, **settings) as recording:
        true = service(seconds)
    filters = [({"function": name}, used) for name, used in true.handlers.items()]
    filters += [({"labels": {"origin task name": n}}, used) for n, used in true.origins.items()]
    return [cpu(recording.profile.filter(**which)) / 1e9 / used for which, used in filters]


@either_way
def test_short_jobs_on_one_core_get_the_cpu_that_their_workers_measured(cpu_timers):
    with on_one_core():
        shares = shares_of_truth(services.pool, 1.5, cpu_timers=cpu_timers)
    assert shares == pytest.approx([1] * 4, abs=0.12)


@either_way
def test_threads_too_many_to_have_a_sample_each_keep_their_cpu(cpu_timers):
    shares = shares_of_truth(lambda s: services.many_threads(200, s), 3, cpu_timers=cpu_timers)
    assert shares == pytest.approx([1], abs=0.3)


@pytest.mark.timing
def test_threads_that_end_before_a_second_tick_keep_their_cpu():
    assert shares_of_truth(services.SERVICES["spawn-1ms"], 3) == pytest.approx([1], abs=0.2)


@pytest.mark.slow
@pytest.mark.timing
@either_way
def test_long_requests_take_no_cpu_from_short_ones(cpu_timers):
    """About 1,000 samples, so each share has a standard error of 3%."""
    shares = shares_of_truth(services.light_and_heavy, 7, cpu_timers=cpu_timers)
    assert shares == pytest.approx([1, 1], abs=0.14)


@pytest.mark.slow
@pytest.mark.timing
@pytest.mark.skipif(not os.path.exists("/proc/self/sched"), reason="the kernel does not say")
def test_without_timers_a_thread_that_waits_for_a_core_gets_no_cpu_sample():
    """It has a third of the core, and seems to be running at every tick."""
    with on_one_core(), services.rivals(), record(rate=100, cpu_timers=False) as recording:
        burn(1.5)

    profile = of_thread(recording.profile, threading.current_thread())
    assert 0.2 < profile.total("cpu-samples") / profile.total("wall-samples") < 0.7


@pytest.mark.slow
@pytest.mark.timing
def test_without_timers_a_throttled_thread_keeps_its_cpu_samples():
    """As under a small CPU quota, each tick comes just as the process resumes."""
    source = """
        import os
        from support import burn
        from ddprof_native import record

        def later():
            burn(0.15)

        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        with record(rate=100, cpu_timers=False) as recording:
            print("started")
            burn(0.15)
            later()
        print(recording.profile.filter(function="later").total("cpu-time"))
    """
    with started_code(source, env=WITH_HELPERS) as process:
        process.stdout.readline()
        while process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.03)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.003)
        assert int(process.stdout.read()) > 75 * MS


@needs_timers
@pytest.mark.slow
@pytest.mark.parametrize("workload", ["calls", "generators", "tasks"])
def test_the_stacks_that_a_thread_takes_of_itself_are_real(workload):
    with record(rate=KERNEL_HZ) as recording:
        goal = time.thread_time() + 600 / KERNEL_HZ
        for _ in until(lambda: time.thread_time() > goal):
            truth.WORKLOADS[workload](0.3)
    on_cpu = [sample for sample in ours.samples(recording.profile) if sample.cpu]

    assert len([sample for sample in on_cpu if truth.is_impossible(sample)]) <= 1
    assert len([sample for sample in on_cpu if not sample.stack]) <= 6


@needs_timers
@pytest.mark.timing
def test_quick_generators_keep_their_cpu_and_their_wall_time():
    """A sampler that pauses the program gives them about 70%. Copies of a moving stack give less
    than 55%."""
    with record(rate=KERNEL_HZ) as recording:
        truth.generators(2.5)
    work = recording.profile.filter(function="generators")

    for kind in "cpu-time", "wall-time":
        leaves = collections.Counter()
        for sample in work.samples:
            leaves[sample.frames[-1].name.rpartition("_")[2]] += sample.values[kind]
        assert (leaves["source"] + leaves["filter"]) / work.total(kind) > 0.56, leaves


@needs_timers
def test_the_work_before_a_functions_first_line_is_its_own():
    cells = ", ".join(f"v{i}" for i in range(200))
    scope = {}
    exec(f"def make_cells():\n    return id(0)\n    {cells} = lambda: ({cells})", scope)
    with record(rate=KERNEL_HZ) as recording:
        end = time.thread_time() + 200 / KERNEL_HZ
        while time.thread_time() < end:
            for _ in range(100):
                scope["make_cells"]()
    leaves = [(s.frames[-1], s.values["cpu-time"]) for s in recording.profile.samples if s.frames]
    at_def = sum(ns for leaf, ns in leaves if (leaf.name, leaf.line) == ("make_cells", 1))
    # Making the cells is about half of the time. Freeing them is the rest.
    assert at_def / cpu(recording.profile) > 0.2


def test_a_system_call_that_outlasts_many_kernel_ticks_keeps_its_cpu():
    def in_kernel():
        os.urandom(8 << 20)

    true = collections.Counter()
    with record(rate=KERNEL_HZ) as recording:
        for _ in until(lambda: true.total() > 1500 * MS):
            used_ns = timed(in_kernel)
            true.update(kernel=used_ns, python=timed(burn, used_ns / 1e9))

    assert cpu(inside(recording.profile, in_kernel)) == pytest.approx(true["kernel"], rel=0.25)


@needs_timers
def test_work_that_always_falls_between_the_kernels_ticks_is_still_found():
    def between_ticks():
        burn(0.25 / KERNEL_HZ)

    true_ns = []
    with record(rate=KERNEL_HZ) as recording:
        for _ in until(lambda: sum(true_ns) > 900 * MS):
            # Tickless kernels keep their ticks on multiples of the period.
            time.sleep(1.1 / KERNEL_HZ - time.monotonic() % (1 / KERNEL_HZ))
            true_ns.append(timed(between_ticks))

    assert cpu(inside(recording.profile, between_ticks)) > 0.6 * sum(true_ns)


def test_a_busy_threads_short_sleeps_are_not_hidden_by_its_own_samples():
    def nap():
        start = time.monotonic_ns()
        time.sleep(0.001)
        return time.monotonic_ns() - start

    slept_ns = []
    with record() as recording:
        for _ in until(lambda: sum(slept_ns) > 200 * MS):
            burn(0.008)
            slept_ns.append(nap())

    assert wall(inside(recording.profile, nap)) == pytest.approx(sum(slept_ns), rel=0.4)


def test_the_cpu_of_a_stall_has_its_labels():
    async def main(recording):
        burn_ticks(recording, 10)
        await asyncio.sleep(0)
        with labels(part="stall"):
            return timed(burn, 0.5)

    with record(rate=100) as recording:
        true_ns = asyncio.run(main(recording))
    stall = recording.profile.filter(labels={"part": "stall"})

    assert cpu(stall) == pytest.approx(true_ns, rel=0.2)
    assert len(label_values(stall, "task name")) == 1
    stalled = [s.values["cpu-time"] for s in stall.samples if "loop stall" in s.labels]
    assert sum(stalled) > 0.9 * cpu(stall)


@pytest.mark.parametrize("requests", [1, 300])
def test_jobs_that_no_sample_saw_still_give_their_cpu_to_their_origins(requests):
    true_ns = {}

    async def handle(number):
        with set_trace_context(number, number), labels(customer=f"c{number}"):
            true_ns[number] = await asyncio.to_thread(timed, burn, 0.001)

    async def main():
        for number in range(1, requests + 1):
            await asyncio.create_task(handle(number), name=f"request {number}")

    with record(rate=1, cpu_timers=False) as recording:
        asyncio.run(main())

    jobs = inside(recording.profile, handle).filter(function="<executor>")
    # The next tick comes too late for most of 300, but must never take one request for another.
    labelled = [sample for sample in jobs.samples if "span id" in sample.labels]
    for sample in labelled:
        number = sample.labels["span id"]
        assert sample.labels["customer"] == f"c{number}"
        assert sample.labels.get("origin task name") in (None, f"request {number}")
    last = jobs.filter(labels={"span id": requests})
    assert cpu(last) == pytest.approx(true_ns[requests], abs=0.5 * MS)
    assert sum("origin task name" in sample.labels for sample in labelled) >= min(requests, 100)
    assert cpu(jobs) == pytest.approx(sum(true_ns.values()), rel=0.3)


def test_jobs_that_end_together_each_keep_their_origin():
    async def handle():
        await asyncio.to_thread(burn, 0.0002)

    async def main():
        await asyncio.gather(*(asyncio.create_task(handle(), name=name) for name in tasks))

    tasks = {f"request {number}" for number in range(100)}
    with record(rate=1, cpu_timers=False) as recording:
        asyncio.run(main())

    jobs = inside(recording.profile, handle).filter(function="<executor>")
    assert {sample.labels.get("origin task name") for sample in jobs.samples} == tasks


def test_jobs_of_traces_with_the_same_span_id_stay_apart():
    with record(rate=1, cpu_timers=False) as recording, ThreadPoolExecutor(1) as pool:
        for trace in range(1, 21):
            with set_trace_context(trace, 1):
                pool.submit(burn, 0.001).result()

    samples = recording.profile.samples
    assert len({each.labels["trace id"] for each in samples if "trace id" in each.labels}) == 20


@pytest.mark.parametrize("timeline", [True, False])
def test_a_job_that_spans_windows_and_predates_the_profiler_is_counted_once(timeline, tmp_path):
    done = threading.Event()

    def job():
        while not done.is_set():
            burn(0.001)

    profiler = Profiler(export=["file"], output_prefix=f"{tmp_path}/", timeline=timeline)
    with record(), ThreadPoolExecutor(1) as pool:  # the recording has the job timed
        worker = pool.submit(threading.current_thread).result()
        pool.submit(job)

        def clock():
            return time.clock_gettime_ns(time.pthread_getcpuclockid(worker.ident))

        def wait_for_work():
            goal_ns = clock() + 100 * MS
            for _ in until(lambda: clock() > goal_ns):
                time.sleep(0.01)

        wait_for_work()
        before_ns = clock()
        with profiler:
            after_ns = clock()
            for _ in range(3):
                wait_for_work()
                profiler.flush()
            done.set()
            pool.submit(int).result()
        end_ns = clock()

    found = of_thread(Profile.load(tmp_path), worker)
    assert end_ns - after_ns - 10 * MS <= cpu(found) <= end_ns - before_ns + 10 * MS
    assert cpu(inside(found, job)) > 0.8 * cpu(found)


def test_a_job_that_forks_and_returns_in_the_child_keeps_its_stacks_there(tmp_path):
    source = f"""
        import concurrent.futures, os, threading, warnings
        from ddprof_native import Profiler
        warnings.simplefilter("ignore", DeprecationWarning)

        def in_child(): burn(0.3)
        def job():
            may_run.wait()
            if os.fork() == 0:
                in_child()
                return True
            os.wait()

        may_run = threading.Event()
        with Profiler(export=["file"], output_prefix="{tmp_path}/"):
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                pool.submit(job).add_done_callback(lambda done: done.result() and os._exit(0))
                may_run.set()
    """
    run_code(source, env=WITH_HELPERS)

    assert cpu(Profile.load(tmp_path).filter(function="in_child")) > 200 * MS


@either_way
def test_the_total_is_the_processs_own(cpu_timers):
    before_ns = time.process_time_ns()
    with record(rate=100, cpu_timers=cpu_timers) as recording:
        start_ns = time.process_time_ns()
        services.pool(0.3)
        services.SERVICES["spawn-3ms"](0.3)
        services.mixed(0.3)
        least_ns = time.process_time_ns() - start_ns - recording._recorder.stats()["sampler_cpu_ns"]
    most_ns = time.process_time_ns() - before_ns

    assert least_ns - MS <= cpu(recording.profile) <= most_ns
    assert all(s.values["cpu-time"] >= 0 and names(s) for s in recording.profile.samples)
