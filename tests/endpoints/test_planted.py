"""The summary of `run` alone names each problem of apps/planted.py. `pytest -s` prints it."""

import contextlib
import http.client
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from reporting import durations, section
from sampling import MS
from support import ROOT, TIMEOUT, clean_env

if not find_spec("fastapi"):
    pytest.skip("needs `make servers`", allow_module_level=True)

pytestmark = pytest.mark.slow

APP = ROOT / "tests/apps/planted.py"
# For each path, its clients and the requests of each. One path is driven at a time: on a loaded
# machine, the two that hold the loop could slow the others by more than their own problems do.
LOAD = {
    "/orders/7": (4, 8),
    "/avatar": (1, 15),
    "/catalog": (1, 10),
    "/report": (16, 4),
    "/price": (4, 50),
}


def client(address, path, count):
    with contextlib.closing(http.client.HTTPConnection(*address, timeout=TIMEOUT)) as connection:
        for _ in range(count):
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            assert response.status == 200


def summary_of(engine, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, descriptor = listener.getsockname(), listener.fileno()
        command = [sys.executable, "-m", "ddprof_native", "run", "-m", "uvicorn", "planted:app"]
        command += ["--app-dir", APP.parent, "--fd", str(descriptor), "--log-level", "warning"]
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=clean_env(ENGINE=engine, PYTHONPATH=ROOT),
            pass_fds=[descriptor],
            stderr=subprocess.PIPE,
            text=True,
        )
    with server:
        try:
            for path, (clients, count) in LOAD.items():
                with ThreadPoolExecutor(clients) as pool:
                    for each in [pool.submit(client, address, path, count) for _ in range(clients)]:
                        each.result()
            server.send_signal(signal.SIGINT)
            return server.communicate(timeout=TIMEOUT)[1].strip()
        finally:
            server.kill()


def line_of(text):
    [number] = [n for n, line in enumerate(APP.read_text().splitlines(), 1) if text in line]
    return rf"\S*planted\.py:{number}\b"


@pytest.mark.parametrize("engine", ["sync", "async"])
def test_each_planted_problem_is_named_under_its_endpoint(engine, tmp_path):
    summary = summary_of(engine, tmp_path)
    print(summary.partition("Profile of")[0])
    rows = [re.match(r"(\d+) .*? GET (\S+)", row) for row in section(summary, "Endpoints")]
    counts = {row[2].replace("{id}", "7"): int(row[1]) for row in rows if row}
    assert counts == {path: clients * count for path, (clients, count) in LOAD.items()}

    def part(path, words):
        """Its time in the mean request, and in the slowest."""
        lines = section(summary, f"Where the time of GET {path} went")
        [line] = [line for line in lines if re.search(words, line)]
        mean, *_, slowest = durations(line.replace("- ", "0 "))
        return mean, slowest

    # Load only lengthens each of these, and each bound is a third of what was planted.
    query = line_of("return db.scalar" if engine == "sync" else "await db.scalar")
    pool = f"waiting for a connection from the pool in orders {query}"
    assert part("/orders/{id}", pool)[0] > 18 * MS
    assert part("/avatar", f"blocking the event loop in avatar {line_of('# blocks')}")[0] > 10 * MS
    assert part("/catalog", "CPU for the response model")[0] > 0
    assert part("/report", "queued for a worker thread")[0] > 26 * MS
    assert part("/price", f"waiting in refresh_prices {line_of('sleep(0.4)')}")[1] > 133 * MS
