"""nest_asyncio replaces asyncio's tasks with pure-Python ones, and its loop with one that nests."""

import pytest
from children import observe, own_chains
from sampling import label_values, of_task, share

pytestmark = pytest.mark.interpreter

APPLY = "import asyncio, nest_asyncio; nest_asyncio.apply()\n"


def test_a_task_has_its_waits_its_jobs_and_its_stalls(tmp_path):
    source = """
    import threading

    def job(suspended):
        suspended.wait()  # or the task could wait for the GIL all along, inside submit()
        burn_ticks(timed.recording, 300)

    def blocks():
        time.sleep(0.3)

    async def fetch():
        suspended = threading.Event()
        asyncio.get_running_loop().call_soon(suspended.set)
        await asyncio.to_thread(job, suspended)
        blocks()

    async def main():
        await asyncio.gather(asyncio.create_task(fetch(), name="fetch"))

    with Timed(stall_threshold=0.15) as timed:
        asyncio.run(main())
    """
    profile = observe(tmp_path, source, APPLY).profile

    jobs, blocks = (profile.filter(function=name) for name in ("job", "blocks"))
    assert own_chains(jobs) == {("fetch", "job")}
    assert label_values(jobs, "origin task name") == {"fetch"}
    assert own_chains(blocks) == {("<module>", "main", "fetch", "blocks")}
    assert share(blocks, lambda sample: "loop stall" in sample.labels) > 0.9
    waits = of_task(profile, "fetch").filter(function="to_thread", awaiting=True)
    assert own_chains(waits) == {("<module>", "main", "fetch")}
    assert label_values(profile.filter(function="EpollSelector.select"), "loop stall") == {None}


def test_a_task_beneath_a_nested_loop_is_not_counted_beside_the_inner_one(tmp_path):
    source = """
    async def inner():
        await asyncio.sleep(0)
        with timed:
            for _ in until(after_ticks(timed.recording, 200)):
                await asyncio.sleep(0.01)

    async def outer():
        asyncio.run(inner())

    timed = Timed()
    asyncio.run(outer())
    """
    seen = observe(tmp_path, source, APPLY)

    waits = seen.profile.filter(awaiting=True)
    assert share(waits, lambda s: [f.name for f in s.frames][-2:] == ["inner", "sleep"]) > 0.9
    assert share(waits, lambda s: [f.name for f in s.frames].count("outer") == 1) > 0.9
    assert waits.total("wall-time") <= 1.02 * seen.most_ns
