"""Where CPU clocks move in steps of 10 ms. `make test-gvisor` runs these in a real such sandbox."""

import json
import os
import textwrap

import pytest
from libraries import build_library
from support import ROOT, WITH_HELPERS, run_code

pytestmark = [pytest.mark.slow, pytest.mark.timing]

OPENING = """
import ctypes, json, queue, random, threading
from ddprof_native import record
from sampling import cpu, idle, inside, label_values, running, share, stats, wait_ticks, wall

def work(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(200))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    sources = ("benchmarks/cost/coarse_clocks.c", "tests/process/shortages.c")
    libraries = " ".join(str(build_library(ROOT / source, folder)) for source in sources)
    env = WITH_HELPERS | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {libraries}"}

    def run(source):
        result = run_code(OPENING + textwrap.dedent(source), env=env)
        assert result.stderr == ""
        return json.loads(result.stdout)

    return run


@pytest.mark.interpreter
def test_idle_threads_add_few_reads_to_a_tick(run):
    none, many = run("""
        def reads():
            with open("/proc/self/io") as file:
                of_files = int(file.read().split("syscr:")[1].split()[0])
            return of_files + ctypes.c_int.in_dll(ctypes.CDLL(None), "vm_calls").value
        def reads_per_tick(threads):
            with running(*[idle] * threads), record(rate=100) as recording:
                wait_ticks(recording, 30)
                before = reads(), stats(recording)["ticks"]
                time.sleep(1)
                return (reads() - before[0]) / (stats(recording)["ticks"] - before[1])
        print([reads_per_tick(0), reads_per_tick(200)])
    """)
    assert 0 < many < none + 20


@pytest.mark.interpreter
def test_requests_too_brief_to_move_a_clock_get_their_wall_time(run):
    found = run("""
        jobs, durations = queue.SimpleQueue(), queue.SimpleQueue()
        def request():
            time.sleep(0.03)
        def serve(done):
            while jobs.get():
                start = time.monotonic_ns()
                request()
                durations.put(time.monotonic_ns() - start)
        with running(*[serve] * 200):
            with record(rate=100) as recording:
                wait_ticks(recording, 20)
                truth = 0
                for _ in range(100):
                    for _ in range(2):
                        jobs.put(True)
                    truth += durations.get() + durations.get()
            for _ in range(200):
                jobs.put(False)
        print(wall(inside(recording.profile, request)) / truth)
    """)
    assert found == pytest.approx(1, abs=0.25)


def test_a_thread_that_falls_asleep_where_it_ran_is_blocked(run):
    found = run("""
        import operator, functools
        def runs_then_sleeps():
            steps = [functools.partial(sum, range(2_000_000)), functools.partial(time.sleep, 0.15)]
            list(map(operator.call, steps))
        with record(rate=200) as recording:
            for _ in range(8):
                runs_then_sleeps()
        samples = inside(recording.profile, runs_then_sleeps).samples
        blocked = [s.values["wall-time"] for s in samples if s.labels["thread state"] == "blocked"]
        print(sum(blocked) / 1.2e9)
    """)
    assert found == pytest.approx(1, abs=0.15)


def test_short_work_keeps_its_cpu_samples(run):
    """The clock has moved at only a tenth of the ticks that see it."""
    found = run("""
        def short():
            work(0.001)
        with record(rate=200, cpu_timers=False) as recording:
            for _ in range(500):
                short()
                time.sleep(random.uniform(0.001, 0.005))
        samples = inside(recording.profile, short)
        print(samples.total("cpu-samples") / samples.total("wall-samples"))
    """)
    assert found > 0.3
