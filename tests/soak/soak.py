"""A long run against an Agent that misbehaves: `soak.py SECONDS`.

Tasks, threads, locks and code objects are ever new. The run fails if resident memory grows by 4 MiB
after its first tenth, if a window is neither delivered nor counted, or if it reports a deadlock.
"""

import asyncio
import gc
import itertools
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "helpers"))

from locking import deadlocked_stacks
from support import MEMORY

from ddprof_native import Profile, Profiler

ALLOWED_GROWTH = 4 << 20
WINDOWS = 600
NAMES = 1001
MOODS = ("accept", "refuse", "accept", "stall", "reset", "accept", "503", "400", "accept")
BUSY_SHARE = 0.15


def read_request(connection):
    with connection.makefile("rb") as stream:
        length = 0
        while (line := stream.readline()) not in (b"\r\n", b""):
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        return len(stream.read(length)) == length > 0


def serve(listener, mood, until, stalled):
    """Returns how many profiles it accepted."""
    accepted = 0
    while time.monotonic() < until:
        try:
            connection, _ = listener.accept()
            connection.settimeout(5)
            if mood == "stall":
                stalled.append(connection)
                continue
            with connection:
                if mood == "reset":
                    connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                elif read_request(connection):
                    status = "200" if mood == "accept" else mood
                    accepted += mood == "accept"
                    connection.sendall(f"HTTP/1.1 {status} -\r\nContent-Length: 0\r\n\r\n".encode())
        except (TimeoutError, ConnectionError):
            pass
    return accepted


def play_agent(port, seconds, done):
    """The port stays bound elsewhere, so while we do not listen it refuses."""
    accepted = 0
    for mood in itertools.cycle(MOODS):
        if done():
            return accepted
        if mood == "refuse":
            time.sleep(seconds / 20)
            continue
        stalled = []
        with socket.create_server(("127.0.0.1", port), reuse_port=True) as listener:
            listener.settimeout(0.05)
            accepted += serve(listener, mood, time.monotonic() + seconds / 20, stalled)
        for connection in stalled:
            connection.close()
    return None


def new_function(number):
    """Only its line is ever new. From 3.12 CPython keeps the name of every function for good, and
    that growth, which needs no profiler, would hide ours."""
    name = f"job_{number % NAMES}"
    namespace = {}
    source = f"def {name}():\n    return sum(n * n for n in range(4000))"
    exec(compile(source, f"{name}.py", "exec"), namespace)
    function = namespace.pop(name)
    function.__code__ = function.__code__.replace(co_firstlineno=number + 1)
    return function


def locked(function, outer, inner):
    with outer, inner:
        time.sleep(0.0005)
        function()


async def request(number, pool, turn, locks):
    await asyncio.sleep(0.002)
    if number % 8 == 0:
        async with turn:
            await asyncio.sleep(0)
        await asyncio.get_running_loop().run_in_executor(pool, locked, new_function(number), *locks)


async def batch(numbers):
    with ThreadPoolExecutor(2, f"pool-{numbers[0]}") as pool:
        thread = threading.Thread(target=new_function(numbers[0]), name=f"thread-{numbers[0]}")
        thread.start()
        shared = pool, asyncio.Lock(), (threading.Lock(), threading.RLock())
        tasks = [asyncio.create_task(request(n, *shared), name=f"request-{n}") for n in numbers]
        await asyncio.gather(*tasks)
        thread.join()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def play_application(url, folder, seconds):
    interval = max(seconds / WINDOWS, 0.02)
    profiler = Profiler(
        agent_url=url,
        output_prefix=f"{folder}/soak",
        upload_interval=interval,
        upload_timeout=max(2 * interval, 0.5),
        **MEMORY,
    )
    began = time.monotonic()
    tasks = 0
    peaks = {}  # by tenth of the run
    with profiler:
        while (elapsed := time.monotonic() - began) < seconds:
            asyncio.run(batch(range(tasks, tasks := tasks + 128)))
            # Left alone, a free-threaded build collects only when the process has grown by a tenth.
            if tasks % 1280 == 0:
                gc.collect()
            tenth = int(10 * elapsed / seconds)
            peaks[tenth] = max(peaks.get(tenth, 0), resident_bytes())
            time.sleep(min(1, max(0, time.process_time() / BUSY_SHARE - elapsed)))
    cpu = time.process_time() / seconds
    print(json.dumps(profiler.stats() | {"peaks": [*peaks.values()], "tasks": tasks, "cpu": cpu}))


def main(seconds):
    with socket.socket() as reserved, tempfile.TemporaryDirectory() as folder:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        command = [sys.executable, __file__, str(seconds), f"http://127.0.0.1:{port}", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as application:
            accepted = play_agent(port, seconds, lambda: application.poll() is not None)
            assert application.returncode == 0
            found = json.load(application.stdout)
        windows = len(os.listdir(folder))  # every window is a file too
        assert not any(deadlocked_stacks(Profile.load(path)) for path in Path(folder).iterdir())

    delivered = found["uploads_ok"] - windows
    failed, dropped = found["uploads_failed"], found["uploads_dropped"]
    growth = max(found["peaks"]) - found["peaks"][0]
    peaks = " ".join(f"{peak / 2**20:.1f}" for peak in found["peaks"])
    print(
        f"{found['tasks']} tasks and {found['samples']} samples, on {found['cpu']:.0%} of a core\n"
        f"resident MiB in each tenth: {peaks}; growth {growth / 2**20:.2f}\n"
        f"{windows} windows: {delivered} delivered ({accepted} accepted by the Agent), "
        f"{failed} failed, {dropped} dropped"
    )
    assert delivered + failed + dropped == windows
    assert accepted >= delivered  # more, where an answer came after its timeout
    assert growth < ALLOWED_GROWTH


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(float(sys.argv[1]))
    else:
        play_application(*sys.argv[2:], float(sys.argv[1]))
