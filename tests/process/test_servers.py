"""Real servers, unchanged, under the environment switch. `make servers` installs them."""

import signal
from importlib.util import find_spec

import pytest
from processes import jobs_by_process, switched_on, with_jobs
from serving import GUNICORN, UVICORN, UWSGI, occupy, pids_in, serving
from support import TIMEOUT, messages, run_python

if not find_spec("gunicorn"):
    pytest.skip("needs `make servers`", allow_module_level=True)

# The command, its number of workers, and its status after a SIGTERM without the profiler.
SERVERS = {
    f"gunicorn {kind}{preload}": (f"{GUNICORN} {options}{preload}", 2, 0)
    for kind, options in {
        "sync": "served:wsgi",
        "gthread": "served:wsgi -k gthread --threads 2 --worker-connections 2 --keep-alive 0",
        "uvicorn": "served_asgi:asgi --worker-class uvicorn_worker.UvicornWorker",
    }.items()
    for preload in ("", " --preload")
} | {
    "gunicorn gevent": (
        f"{GUNICORN} served:wsgi --worker-class gevent --worker-connections 1",
        2,
        0,
    ),
    "uvicorn": (UVICORN, 1, -signal.SIGTERM),
    "uvicorn workers": (f"{UVICORN} --workers 2 --timeout-worker-healthcheck {TIMEOUT}", 2, 0),
    "uwsgi": (UWSGI, 2, 0),
    "uwsgi threads": (f"{UWSGI} --threads 2", 2, 0),
    "uwsgi lazy-apps": (f"{UWSGI} --lazy-apps", 2, 0),
    "uwsgi fork hooks": (f"{UWSGI} --py-call-uwsgi-fork-hooks", 2, 0),
    "uwsgi skip-atexit-teardown": (f"{UWSGI} --skip-atexit-teardown", 2, 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("server", SERVERS)
def test_every_worker_uploads_and_requests_outlive_a_sigterm(server, ddprof_agent, tmp_path):
    command, workers, status = SERVERS[server]
    env = switched_on(ddprof_agent.url, rate=200)
    with serving(command, tmp_path, env) as (process, address):
        requests = occupy(workers, address, tmp_path)
        process.terminate()
        (tmp_path / "go").touch()
        for request in requests:
            with request, request.makefile("rb") as reply:
                assert b"done" in reply.read()
        assert process.wait() == status, (tmp_path / "log").read_text()

    assert not messages((tmp_path / "log").read_text())
    found = jobs_by_process(ddprof_agent)
    assert {pid for pid, jobs in found.items() if jobs} == pids_in(tmp_path)
    identities = {(u.tags["process_id"], u.tags["runtime-id"]) for u in ddprof_agent.uploads}
    pids, runtime_ids = map(set, zip(*identities, strict=True))
    assert len(pids) == len(runtime_ids) == len(identities)
    for upload in ddprof_agent.uploads:
        samples = upload.profile.filter(function="in_child")
        assert not samples.samples or samples.total("cpu-time") > 0


PATCH = "from gevent import monkey; monkey.patch_all()\n"
START = "from ddprof_native import Profiler; Profiler().start()\n"
GREENLETS = """
import gevent, ssl, threading
from concurrent.futures import ThreadPoolExecutor
gevent.joinall([gevent.spawn(before), gevent.spawn(gevent.sleep, 0.01)], raise_error=True)
threads = [threading.Thread(target=time.sleep, args=(0.001,)) for _ in range(300)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()  # or it would go on in the child, where threading has forgotten it
with ThreadPoolExecutor(2) as pool:
    pool.submit(after).result()
ssl.create_default_context()
if os.fork():
    assert os.waitpid(-1, 0)[1] == 0
else:
    gevent.spawn(in_child).get()
"""


@pytest.mark.parametrize(
    "opening", [PATCH + START, START + PATCH], ids=["patch first", "start first"]
)
def test_under_gevent_the_running_greenlet_is_sampled(opening, ddprof_agent):
    env = switched_on(ddprof_agent.url) | {"DDPROF_NATIVE_ENABLED": ""}
    assert run_python("-c", with_jobs(opening + GREENLETS), env=env).stderr == ""
    assert list(jobs_by_process(ddprof_agent).values()) == [{"in_child"}, {"before", "after"}]
