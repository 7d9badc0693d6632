"""`dump` on real processes. The command runs where the kernel would kill it for any ptrace."""

import contextlib
import json
import re
import socket
import sys
import sysconfig
import textwrap
from importlib.util import find_spec

import pytest
from processes import started
from support import WITH_HELPERS, run_python, wait_until

pytestmark = pytest.mark.interpreter

WITHOUT_PTRACE = """
import platform, runpy, seccomp
seccomp.NUMBERS["ptrace"] = {"x86_64": 101, "aarch64": 117}[platform.machine()]
seccomp.refuse("kill", ("ptrace", *seccomp.VM_CALLS), proc_mem=True)
runpy.run_module("ddprof_native", run_name="__main__")
"""
BOTH_WAYS = pytest.mark.parametrize("enabled", ["1", "standby"])


def dump(pid, *options, status=0):
    return run_python("-c", WITHOUT_PTRACE, "dump", pid, *options, env=WITH_HELPERS, status=status)


def text_with(pid, *parts):
    """The first dump that has them all, as the program may still be getting there."""
    for _ in range(20):
        text = dump(pid).stdout
        if all(part in text for part in parts):
            return text
    pytest.fail(f"{parts} are not all in:\n{text}")


def fields_of(pid):
    [process] = json.loads(dump(pid, "--json").stdout)["processes"]
    return process


def named(rows):
    return {row["name"]: row for row in rows}


def functions(process, row):
    return [frame["function"] for frame in process["stacks"][row["stack"]]]


def switch(folder, enabled):
    return {"DDPROF_NATIVE_ENABLED": enabled, "DDPROF_NATIVE_OUTPUT_PREFIX": folder / "profile"}


@pytest.fixture
def start(tmp_path):
    """Gives the pid of a program, once that has printed a line."""
    with contextlib.ExitStack() as stack:

        def run(source, enabled="1"):
            script = tmp_path / "program.py"
            imports = "import ddprof_native.auto\nimport asyncio, threading, time\n"
            script.write_text(imports + textwrap.dedent(source))
            env = switch(tmp_path, enabled)
            process = stack.enter_context(started(sys.executable, "-u", script, env=env))
            assert process.stdout.readline(), process.stderr.read()
            return process.pid

        yield run


@BOTH_WAYS
def test_a_deadlock_of_two_locks(start, enabled):
    source = """
        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(3)
        def forwards():
            with first:
                both.wait()
                with second: pass
        def backwards():
            with second:
                both.wait()
                with first: pass
        threading.Thread(target=forwards, name="left").start()
        threading.Thread(target=backwards, name="right").start()
        both.wait()
        print("ready")
        time.sleep(999)
    """
    pid = start(source, enabled)
    text = text_with(pid, "Deadlock 1")

    cycle = re.sub(r" \(\d+\)", "", text.partition("\n\n")[0])
    for name, place, lock, holder in [
        ("left", r"forwards \(\S*program.py:8\)", "second", "right"),
        ("right", r"backwards \(\S*program.py:12\)", "first", "left"),
    ]:
        wait = f'waits for the lock {lock}, held by thread "{holder}"'
        assert re.search(f'thread "{name}" in {place}\n    {wait}', cycle), cycle
    assert ("here for" in text) == (enabled == "1")
    process = fields_of(pid)
    threads = named(process["threads"])
    assert [threads[name]["deadlock"] for name in ("left", "right", "MainThread")] == [1, 1, None]
    lock = process["locks"][threads["left"]["waits_for_lock"]]
    assert (lock["name"], list(named(lock["holders"]))) == ("second", ["right"])


@BOTH_WAYS
def test_a_cycle_of_awaits(start, enabled):
    source = """
        tasks = {}
        async def wait_for(name):
            await tasks[name]
        async def main():
            tasks["hen"] = asyncio.create_task(wait_for("egg"), name="hen")
            tasks["egg"] = asyncio.create_task(wait_for("hen"), name="egg")
            await asyncio.sleep(0)
            print("ready")
            await asyncio.sleep(999)
        asyncio.run(main())
    """
    pid = start(source, enabled)
    cycle = text_with(pid, "Deadlock 1").partition("\n\n")[0]

    assert re.search('task "hen" in wait_for .*\n    awaits task "egg"', cycle), cycle
    assert re.search('task "egg" in wait_for .*\n    awaits task "hen"', cycle), cycle
    tasks = named(fields_of(pid)["tasks"])
    assert [tasks[name]["deadlock"] for name in ("hen", "egg", "Task-1")] == [1, 1, None]


@BOTH_WAYS
def test_a_regular_expression_that_never_lets_go_of_the_gil(start, enabled):
    source = """
        import re
        pattern = re.compile("(a+)+$")
        def validate():
            print("ready")
            pattern.match("a" * 99 + "b")
        threading.Thread(target=validate, name="spinner").start()
        while True:
            time.sleep(0.001)
    """
    pid = start(source, enabled)
    text = text_with(pid, "validate", "program.py:8")

    assert "Deadlock" not in text
    process = fields_of(pid)
    threads = named(process["threads"])
    assert threads["spinner"]["state"] == "running"
    assert functions(process, threads["spinner"])[-1] == "validate"
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert "waiting for the GIL" in text


@pytest.mark.slow
def test_100000_tasks_fit_a_screen_and_the_holders_among_them_are_found(start):
    source = """
        async def connection(limit):
            async with limit:
                await asyncio.sleep(999)
        async def main():
            limit = asyncio.Semaphore(10)
            tasks = [asyncio.create_task(connection(limit)) for _ in range(100_000)]
            asyncio.get_running_loop().call_soon(print, "ready")  # once all are suspended
            await asyncio.gather(*tasks)
        asyncio.run(main())
    """
    pid = start(source)
    text = text_with(pid, "100,001 tasks", "─ 99,990 tasks")

    assert len(text.splitlines()) < 30
    assert text.index('task "Task-1"') < text.index("─ 10 tasks") < text.index("─ 99,990 tasks")
    assert "held by 10 tasks in connection" in text
    assert len({task["id"] for task in fields_of(pid)["tasks"]}) == 100_001


def test_holders_that_are_known_and_one_that_is_not(start):
    source = """
        bare = threading.Lock()
        bare.acquire()
        def wait_for_bare():
            with bare: pass
        threading.Thread(target=wait_for_bare).start()
        async def use(limit):
            async with limit:
                await asyncio.sleep(999)
        async def main():
            limit = asyncio.Semaphore(2)
            tasks = [asyncio.create_task(use(limit), name=f"user{n}") for n in range(7)]
            asyncio.get_running_loop().call_soon(print, "ready")
            await asyncio.gather(*tasks)
        asyncio.run(main())
    """
    text = text_with(start(source), "the lock bare, whose holder is unknown", "the lock limit")

    assert "─ 5 tasks" in text
    assert 'held by task "user0"' in text
    assert 'held by task "user1"' in text
    assert "Deadlock" not in text


def test_the_time_in_one_place_grows_but_not_for_one_that_sleeps_in_a_loop(start):
    source = """
        def poll():
            while True: time.sleep(0.05)
        threading.Thread(target=poll, name="polling").start()
        print("ready")
        time.sleep(999)
    """
    pid = start(source)

    def only_the_sleeper_is_old():
        ages = {row["name"]: row["unmoved_ms"] or 0 for row in fields_of(pid)["threads"]}
        return ages["MainThread"] > 1000 > 10 * ages["polling"]

    wait_until(only_the_sleeper_is_old)


def test_a_threads_name_reaches_no_terminal_as_a_command(start):
    source = r"""
        threading.current_thread().name = '\x1b[2J\x9b"\\ \u202e\u754c\udc80'
        print("ready")
        time.sleep(999)
    """
    pid = start(source)

    assert text_with(pid, r'\x1b[2J\x9b"\ \u202e').replace("\n", "").isprintable()
    assert fields_of(pid)["threads"][0]["name"].startswith('\x1b[2J\x9b"\\ \u202e\u754c')


@pytest.mark.skipif(not find_spec("gevent"), reason="needs gevent")
def test_greenlets(start):
    source = """
        import gevent
        def doze():
            gevent.sleep(999)
        greenlets = [gevent.spawn(doze) for _ in range(30)]
        gevent.sleep(0.01)
        print("ready")
        gevent.joinall(greenlets)
    """
    text = text_with(start(source), "─ 30 greenlets")

    assert "doze" in text.partition("─ 30 greenlets")[2]


@pytest.mark.skipif(not find_spec("trio"), reason="needs Trio")
def test_trios_tasks_stand_under_their_nursery(start):
    source = """
        import trio
        async def child():
            await trio.sleep_forever()
        async def main():
            async with trio.open_nursery() as nursery:
                for _ in range(4):
                    nursery.start_soon(child)
                await trio.sleep(0.01)
                print("ready")
        trio.run(main)
    """
    pid = start(source)
    text_with(pid, "Trio tasks", '─ 4 tasks  "__main__.child"')

    tasks = named(fields_of(pid)["tasks"])
    assert tasks["__main__.child"]["parent"] == tasks["__main__.main"]["id"]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("gunicorn"), reason="needs `make servers`")
def test_gunicorns_master_gives_its_workers_and_their_requests(tmp_path):
    source = """
        import time, flask
        app = flask.Flask("app")
        @app.get("/hang/<id>")
        def hang(id):
            open(f"serving-{id}", "w").close()
            time.sleep(999)
    """
    (tmp_path / "app.py").write_text(textwrap.dedent(source))
    (tmp_path / "gunicorn.conf.py").write_text("import ddprof_native.auto")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        words = f"--bind fd://{listener.fileno()} -w 2 --timeout 0 --no-control-socket app:app"
        options = {"env": switch(tmp_path, 1), "cwd": tmp_path, "pass_fds": [listener.fileno()]}
        master = stack.enter_context(
            started(sys.executable, "-m", "gunicorn", *words.split(), **options)
        )
        for number in range(2):
            client = stack.enter_context(socket.create_connection(listener.getsockname()))
            client.sendall(b"GET /hang/%d HTTP/1.0\r\n\r\n" % number)
            wait_until((tmp_path / f"serving-{number}").exists)
        text = dump(master.pid).stdout
        first, *workers = json.loads(dump(master.pid, "--json").stdout)["processes"]

    assert text.count("request GET /hang/<id>; id ") == 2
    assert first["pid"] == master.pid
    requests = [named(worker["threads"])["MainThread"]["request"] for worker in workers]
    assert [request["endpoint"] for request in requests] == ["GET /hang/<id>"] * 2


def test_a_process_with_no_profiler_gives_one_line(start):
    result = dump(start('print("ready"); time.sleep(999)', enabled="0"), status=2)

    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
