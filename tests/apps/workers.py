"""Jobs for each kind of worker. A job leaves the CPU that it used, by its own clock, in a file.

As a script, it runs them in the pool that its argument names.
"""

import os
import sys
import time
from pathlib import Path

JOBS = 4
SECONDS = float(os.environ.get("JOB_SECONDS", "0.3"))


def job(*_):
    began = time.thread_time_ns()
    while (used := time.thread_time_ns() - began) < SECONDS * 1e9:
        sum(range(1000))
    Path(f"{os.getpid()}.{time.monotonic_ns()}.{used}.done").touch()


def wsgi(environ, start_response):
    job()
    start_response("200 OK", [("Content-Length", "0")])
    return []


async def asgi(scope, receive, send):
    job()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


if "celery" in sys.orig_argv:
    from celery import Celery

    celery = Celery(broker="filesystem://")
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
    celery.conf.broker_transport_options = folders | {"polling_interval": 0.05}
    celery.conf.worker_enable_remote_control = False
    task = celery.task(job, name="job")

if __name__ == "__main__":
    if sys.argv[1] == "celery":
        for _ in range(JOBS):
            task.delay()
    elif sys.argv[1] == "joblib":
        from joblib import Parallel, delayed

        Parallel(2, backend=sys.argv[2])(delayed(job)() for _ in range(JOBS))
    else:
        import multiprocessing

        with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
            pool.map(job, range(JOBS))
