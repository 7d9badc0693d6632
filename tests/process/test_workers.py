"""With only a destination set, real workers deliver their CPU, however their masters end them."""

import socket
import sys
import urllib.request
from importlib.util import find_spec

import pytest
from processes import started
from support import ROOT, TIMEOUT, messages, run_python, wait_until

from ddprof_native import Profile

APPS = ROOT / "tests/apps"
JOBS = 4
CELERY = (
    "celery -A workers:celery worker --concurrency 2 --prefetch-multiplier 8"
    " --without-mingle --without-gossip --without-heartbeat"
)

pytestmark = pytest.mark.slow


def needs(module):
    if not find_spec(module):
        pytest.skip("needs `make servers`")


@pytest.fixture
def options(tmp_path):
    env = {"DDPROF_NATIVE_ENABLED": 1, "DDPROF_NATIVE_OUTPUT_PREFIX": "out", "PYTHONPATH": APPS}
    return {"env": env, "cwd": tmp_path}


def check_delivered(folder):
    done = [path.name.split(".") for path in folder.glob("*.done")]
    assert len(done) == JOBS
    in_jobs = 0
    for pid in {words[0] for words in done}:
        used = sum(int(words[2]) for words in done if words[0] == pid)
        profile = Profile.load(*folder.glob(f"out.{pid}.*.pprof"))
        assert profile.total("cpu-time") >= used
        in_jobs += profile.filter(function="job").total("cpu-time")
    share = in_jobs / sum(int(words[2]) for words in done)
    print(f"the jobs have {share:.1%} of their CPU")
    assert share > 0.8  # each job's ends are known only to a tick, and a busy machine skips some


@pytest.mark.parametrize(
    "pool",
    ["Pool fork", "Pool spawn", "Pool forkserver", "joblib loky", "joblib multiprocessing"],
)
def test_pools(pool, options, tmp_path):
    if "joblib" in pool:
        needs("joblib")
    assert not messages(run_python(APPS / "workers.py", *pool.split(), **options).stderr)
    check_delivered(tmp_path)


@pytest.mark.parametrize("more", ["", " --max-tasks-per-child 1"])
def test_celery(more, options, tmp_path):
    needs("celery")
    (tmp_path / "queue").mkdir()
    run_python(APPS / "workers.py", "celery", cwd=tmp_path)
    with started(sys.executable, "-m", *(CELERY + more).split(), **options) as process:
        wait_until(lambda: len(list(tmp_path.glob("*.done"))) == JOBS)
        if more:  # at shutdown the kernel kills a worker that Celery forked from a thread
            wait_until(lambda: len(list(tmp_path.glob("*.pprof"))) == JOBS)
        process.terminate()
        assert not messages(process.communicate()[1])
        assert process.returncode == 0
    check_delivered(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn --fd {} --lifespan off workers:asgi",
        "uvicorn --fd {} --lifespan off --workers 2 --timeout-worker-healthcheck 120 workers:asgi",
        "gunicorn --bind fd://{} --workers 2 --no-control-socket workers:wsgi",
    ],
    ids=["uvicorn", "uvicorn workers", "gunicorn"],
)
def test_servers(command, options, tmp_path):
    needs(command.split()[0])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = command.format(listener.fileno()).split()
        with started(
            sys.executable, "-m", *words, pass_fds=[listener.fileno()], **options
        ) as server:
            for _ in range(JOBS):
                direct.open(
                    f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=TIMEOUT
                ).close()
            server.terminate()
            assert not messages(server.communicate()[1])
    check_delivered(tmp_path)
