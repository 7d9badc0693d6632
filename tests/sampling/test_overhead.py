"""What bounds the profiler's cost. How much it costs is for `make bench` to say."""

import asyncio
import time

import pytest
from support import burn_until_sampled, until, wait_until

from ddprof_native import Profile, Profiler


def test_a_budget_that_cannot_be_met_lowers_the_rate_to_its_floor_and_keeps_the_totals(tmp_path):
    before = time.monotonic_ns()
    with Profiler(output_prefix=tmp_path / "p", rate=1000, max_overhead="0.001%") as profiler:
        started = time.monotonic_ns()
        wait_until(lambda: profiler.stats()["ticks"] > 30)  # a late first tick is a low rate too
        wait_until(lambda: profiler.stats()["rate"] < 30)
        ticks, since = profiler.stats()["ticks"], time.monotonic()
        wait_until(lambda: profiler.stats()["ticks"] >= ticks + 10)
        assert time.monotonic() - since >= 9 * 0.025  # jitter may halve each period of 50 ms
        least = time.monotonic_ns() - started
    most = time.monotonic_ns() - before

    own = Profile.load(*tmp_path.iterdir()).filter(labels={"thread name": "MainThread"})
    assert least <= own.total("wall-time") <= most


def test_each_upload_says_what_it_cost_and_what_it_lost(ddprof_agent):
    with Profiler(agent_url=ddprof_agent.url) as profiler:
        burn_until_sampled(0.1)
    ddprof_agent.wait()

    [upload] = ddprof_agent.uploads
    internal, stats = upload.event["internal"], profiler.stats()
    assert internal["ticks"] == stats["ticks"]
    assert 0 < internal["sampler_cpu_ns"] <= stats["sampler_cpu_ns"]
    assert internal["rate"] == pytest.approx(1e9 / upload.profile._header.period, abs=0.001)
    assert internal["uploads_dropped"] == internal["lost_stacks"] == 0


@pytest.mark.slow
@pytest.mark.interpreter
def test_tasks_that_are_read_in_turns_keep_their_totals(tmp_path):
    """Hundreds at a time, each gone before it can be read twice."""
    truth = {"brief": 0, "lasting": 0}

    async def nap(kind, seconds, created):
        await asyncio.sleep(seconds)
        truth[kind] += time.monotonic_ns() - created

    async def brief(created):
        await nap("brief", 0.03, created)

    async def lasting(created):
        await nap("lasting", 0.09, created)

    async def client(request, profiler):
        # A pause of the process is divided by a single round of visits, so it must weigh little.
        for _ in until(lambda: profiler.stats()["ticks"] >= 8000):
            # A task is sampled from its creation, which on a busy loop is long before it starts.
            await asyncio.create_task(request(time.monotonic_ns()))

    async def main():
        with Profiler(output_prefix=tmp_path / "p", rate=1000, max_overhead=0) as profiler:
            await asyncio.gather(*(client(f, profiler) for f in [brief] * 50 + [lasting] * 100))

    asyncio.run(main())

    profile = Profile.load(*tmp_path.iterdir())
    for function in brief, lasting:
        wall = profile.filter(function=function.__qualname__).total("wall-time")
        assert wall == pytest.approx(truth[function.__name__], rel=0.1)
