"""Sends SIGTERM at random moments of a program that allocates, forks and has threads.

Usage: sigterms.py (file | agent) COUNT. Only the destination is set. Every second program has one
malloc() arena, so that the upload needs the very lock that the signal may interrupt.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "helpers"))

from processes import started

from ddprof_native import Profile
from ddprof_native._pytest.fake_agent import LoopbackAgent

HANG_SECONDS = 30
PROGRAM = """
import os, random, subprocess, threading, time, warnings, zlib
warnings.simplefilter("ignore")
sizes = [random.randrange(2000, 60000) for _ in range(500)]
def allocate():
    blocks = list(map(bytes, sizes))
def compress():  # calls malloc() without the GIL
    zlib.compress(b"x" * 1000)
def fork():
    os.waitpid(os.fork() or os._exit(0), 0)
def spawn():
    subprocess.run("true")
def start_thread():
    thread = threading.Thread(target=compress)
    thread.start()
    thread.join()
def repeat(*jobs):
    while True:
        random.choice(jobs)()
for jobs in [allocate, compress], [fork, start_thread, spawn]:
    threading.Thread(target=repeat, args=jobs).start()
print(flush=True)
repeat(allocate, allocate, allocate, fork)
"""


def terminate(env: dict[str, object], delay: float) -> tuple[int, int, float]:
    """The program's pid, the Unix time of the signal in nanoseconds, and the seconds to its end."""
    with started(sys.executable, "-c", PROGRAM, env=env, stderr=None) as process:
        process.stdout.readline()
        time.sleep(delay)
        sent_ns = time.time_ns()
        process.terminate()
        try:
            status = process.wait(HANG_SECONDS)
        except subprocess.TimeoutExpired:
            sys.exit("a program hung")
        seconds = (time.time_ns() - sent_ns) / 1e9
        process.stdout.read()  # until its children have ended too
    assert status == -signal.SIGTERM, f"the status was {status}"
    return process.pid, sent_ns, seconds


def main(destination: str, count: int) -> None:
    generator = random.Random(count)
    delays = []
    with LoopbackAgent() as agent:
        for attempt in range(count):
            with tempfile.TemporaryDirectory() as folder:
                env = {"DDPROF_NATIVE_ENABLED": 1} | (
                    {"MALLOC_ARENA_MAX": 1} if attempt % 2 else {}
                )
                if destination == "file":
                    env["DDPROF_NATIVE_OUTPUT_PREFIX"] = f"{folder}/out"
                else:
                    env["DDPROF_NATIVE_AGENT_URL"] = agent.url
                pid, sent_ns, seconds = terminate(env, generator.uniform(0, 0.1))
                profiles = [Profile.load(path) for path in Path(folder).glob(f"out.{pid}.*.pprof")]
            profiles += [u.profile for u in agent.uploads if u.tags["process_id"] == str(pid)]
            agent.uploads.clear()
            ends = [each._header.start_ns + each._header.duration_ns for each in profiles]
            assert ends and max(ends) > sent_ns - 1e6, f"try {attempt} lost its last window"
            delays.append(seconds)
    delays.sort()
    print(
        f"{count} SIGTERMs, to {destination}: each kept its status and its window. The end came "
        f"after {delays[count // 2]:.3f} s at the median, and {delays[-1]:.3f} s at most"
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
