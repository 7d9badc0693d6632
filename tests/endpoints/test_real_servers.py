"""Each framework's figures, under a real server that is already serving when profiling starts."""

import http.client
import math
import socket
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
from processes import started
from sampling import cpu
from support import HELPERS, ROOT, TIMEOUT, messages, wait_until

from ddprof_native import Profile

if not find_spec("gunicorn"):
    pytest.skip("needs `make servers`", allow_module_level=True)

UVICORN = "uvicorn --fd {fd} self_timed:asgi --lifespan off --no-access-log"
GUNICORN = "gunicorn --bind fd://{fd} --timeout 0 --no-control-socket self_timed:wsgi"
UWSGI = f"uwsgi --http-socket fd://{{fd}} --module self_timed:wsgi --need-app --home {sys.prefix}"

# The framework, how it spells a route, and the command.
SERVERS = {
    "FastAPI, uvicorn": ("fastapi", "/%s/{id}", UVICORN),
    "Django, uvicorn": ("django_asgi", "%s/<id>", UVICORN),
    "Django, uWSGI": ("django_wsgi", "%s/<id>", f"{UWSGI} --threads 4"),
    "Flask, gunicorn gevent": ("flask", "/%s/<id>", f"{GUNICORN} --worker-class gevent"),
    "aiohttp": ("aiohttp", "/%s/{id}", "python -m self_timed {fd}"),
}
SLEEPS_MS = [150, 100] + [20 + number % 7 for number in range(38)]


def get(address, *paths):
    """On one connection, where the server keeps it open."""
    connection = http.client.HTTPConnection(*address, timeout=TIMEOUT)
    answers = []
    for path in paths:
        connection.request("GET", path)
        response = connection.getresponse()
        answers.append((response.status, response.read().decode()))
        if not response.getheader("Date"):  # uWSGI, which closes it without saying so
            connection.close()
    connection.close()
    return answers


def noted(file):
    values = defaultdict(list)
    for line in file.read_text().splitlines() if file.exists() else ():
        name, value = line.split()
        values[name].append(int(value))
    return values


def percentile(durations, percent):
    return sorted(durations)[math.ceil(len(durations) * percent / 100) - 1]


def send_requests(address, folder, has_one_thread):
    assert get(address, "/start/timers") == [(200, "started")]
    with ThreadPoolExecutor(4) as pool:
        shares = [SLEEPS_MS[first::4] for first in range(4)]
        answers = pool.map(lambda share: get(address, *(f"/sleeps/{ms}" for ms in share)), shares)
        assert list(answers) == [[(200, str(ms)) for ms in share] for share in shares]
    assert [status for status, _ in get(address, "/a", "/b/c", "/d?e")] == [404] * 3
    wait_until(lambda: sum(map(len, noted(folder / "outer").values())) == len(SLEEPS_MS) + 4)
    get(address, "/stop/latency")

    # Apart, as a thread's CPU is shared among its samples, and brief requests have few.
    # Where all share a thread, the timers' 250 samples a second would need a much longer run.
    start = "/start/ticks" if has_one_thread else "/start/timers"
    get(address, start, "/heavy/150", "/light/200", "/heavy/150", "/stop/cpu")


@pytest.mark.slow
@pytest.mark.parametrize("server", SERVERS)
def test_counts_latency_and_cpu_are_the_applications_own(server, tmp_path):
    framework, template, command = SERVERS[server]
    env = {"FRAMEWORK": framework, "PYTHONPATH": f"{ROOT}:{HELPERS}:{ROOT}/tests/apps"}
    with socket.create_server(("127.0.0.1", 0)) as listener, open(tmp_path / "log", "w") as log:
        name, *words = command.format(fd=listener.fileno()).split()
        options = {"pass_fds": [listener.fileno()], "stdout": log, "stderr": log, "cwd": tmp_path}
        with started(Path(sys.executable).with_name(name), *words, env=env, **options):
            send_requests(listener.getsockname(), tmp_path, "gevent" in server)

    assert not messages((tmp_path / "log").read_text())
    endpoints = Profile.load(tmp_path / "latency.pprof").endpoints()
    sleeps = f"GET {template % 'sleeps'}"
    counts = {name: endpoint.count for name, endpoint in endpoints.items()}
    assert counts == {sleeps: len(SLEEPS_MS), "GET <unmatched>": 3}

    # A busy machine can hold a request up anywhere, but our clock always lies between these two.
    inner, outer = (noted(tmp_path / file)["sleeps"] for file in ("inner", "outer"))
    for percent, ours in (50, endpoints[sleeps].p50), (99, endpoints[sleeps].p99):
        assert 0.98 * percentile(inner, percent) <= ours <= 1.02 * percentile(outer, percent)
        print(server, percent, ours / percentile(inner, percent), ours / percentile(outer, percent))

    profile = Profile.load(tmp_path / "cpu.pprof")
    for name in "light", "heavy":
        used = noted(tmp_path / "cpu")[name]
        labelled = profile.filter(labels={"trace endpoint": f"GET {template % name}"})
        assert cpu(labelled) == pytest.approx(sum(used), rel=0.1)
        print(server, name, cpu(labelled) / sum(used))
