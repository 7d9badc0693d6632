"""What the tests share: child processes, workloads, waiting, and Agents that misbehave."""

import contextlib
import inspect
import os
import socket
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

HELPERS = Path(__file__).resolve().parent
ROOT = HELPERS.parent.parent

# Only a hang should reach this, however busy the machine.
TIMEOUT = 120
IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
IS_MUSL = "musl" in sysconfig.get_config_var("HOST_GNU_TYPE")

# For a child that imports this folder's modules. A copy of the tree is found by the same variable.
WITH_HELPERS = {
    "PYTHONPATH": os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(HELPERS))))
}

# `make ... WITH_MEMORY=1` has the tests of whole processes, and the soak, sample memory closely.
MEMORY = {"memory": True, "memory_interval": "16KiB"} if os.environ.get("WITH_MEMORY") else {}


def is_setting(name):
    return name.startswith(("DD_", "OTEL_", "DDPROF_", "_DDPROF_"))


def clean_env(**variables):
    """This process's environment without any profiler setting, plus `variables`."""
    kept = {name: value for name, value in os.environ.items() if not is_setting(name)}
    return kept | {name: str(value) for name, value in variables.items()}


def run(*command, env=None, status=0, timeout=TIMEOUT, **options):
    """Runs a command with `env` added to a clean environment. `status=None` accepts any."""
    result = subprocess.run(
        [str(word) for word in command],
        env=clean_env(**(env or {})),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert status in (None, result.returncode), (
        f"exit status {result.returncode}\n{result.stdout}\n{result.stderr}"
    )
    return result


def run_python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def run_code(source, **options):
    """Runs indented source, which may call burn(), in a new interpreter."""
    return run_python("-c", program(source), **options)


def burn(seconds=0.05):
    """Spends this much of the thread's own CPU, so a busy machine changes nothing but the wait."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def burn_until_sampled(seconds=0.05):
    """Burns, and goes on until every sampler in the process has seen it, however late they are."""
    import sys

    burn(seconds)
    module = sys.modules.get("ddprof_native._runtime.recorders")
    deadline = time.monotonic() + 60
    for recorder in list(module._hook_users) if module else ():
        if not hasattr(recorder, "stats"):  # standby
            continue
        goal = recorder.stats()["ticks"] + 2  # the first may be under way already
        while recorder.stats()["ticks"] < goal:
            assert time.monotonic() < deadline, "the sampler takes no ticks"
            burn(0.001)


def program(source):
    """Indented source as a whole program, which may call burn() and burn_until_sampled()."""
    functions = "\n".join(map(inspect.getsource, (burn, burn_until_sampled)))
    return f"import time\n{functions}\n{textwrap.dedent(source)}"


def until(condition):
    """`for _ in until(condition)` runs its body at least once, and fails rather than hangs."""
    deadline = time.monotonic() + TIMEOUT
    yield
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        yield


def wait_until(condition):
    """Polls for what has no event to wait on, and returns the condition's first true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


def function_names(*profiles):
    return {f.name for profile in profiles for sample in profile.samples for f in sample.frames}


def messages(stderr):
    """The profiler's lines in a process's stderr."""
    return [line for line in stderr.splitlines() if line.startswith("ddprof-native:")]


@contextlib.contextmanager
def dead_agent():
    """A URL that refuses connections. The port stays ours, so nothing else can answer on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@contextlib.contextmanager
def silent_agent():
    """A URL that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
