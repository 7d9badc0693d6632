"""For tests of whole processes: programs that run beside the test, and who uploaded what."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading

from support import MEMORY, TIMEOUT, WITH_HELPERS, clean_env, function_names, program


def switched_on(agent_url, **settings):
    """The variables that profile an unchanged program at 1 kHz, and let it import the helpers."""
    usual = {"agent_url": agent_url, "rate": 1000, "upload_timeout": TIMEOUT}
    settings = usual | MEMORY | settings
    variables = {f"DDPROF_NATIVE_{name.upper()}": value for name, value in settings.items()}
    return {"DDPROF_NATIVE_ENABLED": 1} | WITH_HELPERS | variables


def with_jobs(source):
    """A program that may call before(), in_child() and after(), which burn CPU until sampled."""
    jobs = "".join(f"def {name}(*_): burn_until_sampled(0.02)\n" for name in sorted(JOBS))
    return program(source).replace("import time\n", f"import os, sys, time\n{jobs}", 1)


JOBS = {"before", "in_child", "after"}


def jobs_by_process(agent):
    """For each pid that has uploaded, which of JOBS its profiles show."""
    found = {}
    for upload in agent.uploads:
        seen = function_names(upload.profile) & JOBS
        found.setdefault(int(upload.tags["process_id"]), set()).update(seen)
    return found


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A process with pipes, in a group of its own. The group is killed if it hangs or is left."""
    with subprocess.Popen(
        [str(word) for word in command],
        env=clean_env(**(env or {})),
        text=True,
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options,
    ) as process:

        def kill():
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)

        watchdog = threading.Timer(TIMEOUT, kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            watchdog.join()
            kill()


def started_code(source, **options):
    return started(sys.executable, "-u", "-c", with_jobs(source), **options)


def held_by_process():
    """This process's threads and descriptors."""
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def allocators():
    """The context and the four functions of each of CPython's allocator domains."""
    found = [(ctypes.c_void_p * 5)() for _ in range(3)]
    for domain, each in enumerate(found):
        ctypes.pythonapi.PyMem_GetAllocator(domain, each)
    return [list(each) for each in found]
