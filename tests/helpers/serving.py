"""Real servers, which run tests/apps/served.py. `make servers` installs them."""

import contextlib
import socket
import sys
from pathlib import Path

from processes import started
from support import ROOT, TIMEOUT, WITH_HELPERS, until, wait_until

GUNICORN = "gunicorn --bind fd://{fd} --workers 2 --timeout 0 --no-control-socket"
UVICORN = "uvicorn --fd {fd} served_asgi:asgi"
UWSGI = (
    "uwsgi --http-socket fd://{fd} --master --processes 2 --module served:wsgi --need-app"
    f" --home {sys.prefix} --hook-master-start unix_signal:15|gracefully_kill_them_all"
)


@contextlib.contextmanager
def serving(command, folder, env):
    """Gives the process and its address. Requests meet in `folder`, which has the file `log`."""
    env = env | {"MEETING": folder, "PYTHONPATH": f"{WITH_HELPERS['PYTHONPATH']}:{ROOT}/tests/apps"}
    with socket.create_server(("127.0.0.1", 0)) as listener, open(folder / "log", "w") as log:
        name, *words = (
            word.replace("|", " ") for word in command.format(fd=listener.fileno()).split()
        )
        executable = Path(sys.executable).with_name(name)
        options = {"pass_fds": [listener.fileno()], "stdout": log, "stderr": log, "cwd": folder}
        with started(executable, *words, env=env, **options) as process:
            yield process, listener.getsockname()


def occupy(workers, address, meeting):
    """Leaves a request in every worker. One may take several, so it goes on until all have one."""
    requests = []
    for _ in until(lambda: len(pids_in(meeting)) >= workers):
        requests.append(socket.create_connection(address, TIMEOUT))
        requests[-1].sendall(b"GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
        wait_until(lambda: len(list(meeting.glob("*.*"))) == len(requests))
    return requests


def pids_in(meeting):
    return {int(path.stem) for path in meeting.glob("*.*")}
