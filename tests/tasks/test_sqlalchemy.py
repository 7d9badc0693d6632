"""SQLAlchemy's async API runs in greenlets, whose frames stand on their task's."""

import asyncio
import time

import pytest
import sqlalchemy as sa
import uvloop
from sampling import (
    after_ticks,
    burn_ticks,
    cpu,
    inside,
    label_values,
    of_task,
    share,
    short_names,
    sleep_ticks,
    wall,
)
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.util import await_only
from support import burn, run_python, until

from ddprof_native import labels, record

pytestmark = [
    pytest.mark.interpreter,
    pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"]),
]


async def in_session(function, name="request"):
    async def request():
        with labels(endpoint="/orders"):
            async with AsyncSession(engine) as session:
                await session.run_sync(function)

    engine = create_async_engine("sqlite+aiosqlite://")
    await asyncio.create_task(request(), name=name)
    await engine.dispose()


def chains(profile):
    return {
        tuple(n for n, f in zip(short_names(s), s.frames, strict=True) if f.file == __file__)[1:]
        for s in profile.samples
    }


def test_its_cpu_and_memory_have_the_tasks_frames_labels_and_stall(run):
    def work(session):
        session.execute(sa.text("select 1"))
        compute()

    def compute():
        kept.append(bytearray(20 << 20))
        burn(0.3)

    kept = []
    with record(memory=True, stall_threshold=0.1) as recording:
        run(in_session(work))

    own = inside(recording.profile, compute)
    assert chains(own) == {("in_session", "request", "work", "compute")}
    assert label_values(own, "task name") == {"request"}
    assert label_values(own, "endpoint") == {"/orders"}
    assert cpu(own) > 0.2e9
    assert own.total("alloc-space") >= 20 << 20
    assert share(own, lambda sample: "loop stall" in sample.labels) > 0.9


def test_a_wait_for_the_database_stands_under_the_call_that_made_it(run):
    def slow():
        for _ in until(after_ticks(recording, 200)):
            time.sleep(0.002)

    def work(session):
        session.connection().connection.create_function("slow", 0, slow)
        query(session)

    def query(session):
        began = time.monotonic_ns()
        session.execute(sa.text("select slow()"))
        waited.append(time.monotonic_ns() - began)

    waited = []
    with record() as recording:
        run(in_session(work))

    own = inside(recording.profile, query)
    # A signal can come half way through a switch, when the greenlet's parent cannot be told.
    assert share(own, lambda sample: "request" in short_names(sample)) > 0.98
    assert chains(own.filter(awaiting=True)) == {("in_session", "request", "work", "query")}
    assert wall(own) == pytest.approx(waited[0], rel=0.1)
    longest = max(own.filter(awaiting=True).samples, key=lambda s: s.values["wall-time"])
    names = [frame.name for frame in longest.frames]
    assert names.index("greenlet_spawn") < names.index("Session.execute")
    assert "aiosqlite" in longest.frames[-1].file


def test_what_a_greenlet_awaits_stands_on_it_when_that_runs_and_in_its_jobs(run):
    async def awaited():
        burn_ticks(recording)

    def job():
        burn_ticks(recording)

    def work(session):
        await_only(awaited())
        await_only(asyncio.get_running_loop().run_in_executor(None, job))

    with record() as recording:
        run(in_session(work))

    assert chains(inside(recording.profile, awaited)) == {
        ("in_session", "request", "work", "awaited")
    }
    stitched = {tuple(short_names(s)) for s in inside(recording.profile, job).samples}
    assert stitched
    assert all(s.index("request") < s.index("work") < s.index("job") for s in stitched)


def test_other_tasks_never_stand_under_it(run):
    async def sleeper():
        while True:
            await asyncio.sleep(0.01)

    def work(session):
        for _ in until(after_ticks(recording, 200)):
            session.execute(sa.text("select 1"))
            burn(0.003)

    async def main():
        sleepers = [asyncio.create_task(sleeper(), name="sleeper") for _ in range(5)]
        await sleep_ticks(recording)
        await in_session(work)
        return sleepers

    with record() as recording:
        run(main())

    sleepers = of_task(recording.profile, "sleeper")
    assert (
        share(
            sleepers, lambda s: any("sqlalchemy" in f.file and f.file != __file__ for f in s.frames)
        )
        == 0
    )


def test_pytests_limit_on_stalls_sees_into_it(run, tmp_path):
    loop = "asyncio" if run is asyncio.run else "uvloop"
    (tmp_path / "test_orders.py").write_text(f"""
import asyncio, time, pytest, uvloop
from sqlalchemy.util import greenlet_spawn

def blocks():
    time.sleep(0.4)

@pytest.mark.ddprof_limit(loop_stall="100ms")
def test_orders():
    with asyncio.Runner(loop_factory={loop}.new_event_loop) as runner:
        runner.run(greenlet_spawn(blocks))
""")
    result = run_python("-m", "pytest", "-p", "no:asyncio", cwd=tmp_path, status=1)

    assert "in blocks" in result.stdout
