"""Celery tasks on a broker that is a folder. Each run leaves what it measured in a file.

As a script, it publishes them.
"""

import asyncio
import json
import os
import time
from pathlib import Path

from celery import Celery, Task
from support import burn_until_sampled

from ddprof_native import labels, set_trace_context

HEADER = "ddprof_native_origin"

app = Celery(broker="filesystem://")
folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
app.conf.broker_transport_options = folders | {"polling_interval": 0.02}
app.conf.worker_enable_remote_control = False
app.conf.worker_timer_precision = 0.02
app.conf.worker_prefetch_multiplier = 0


def work(task, seconds):
    start, cpu = time.monotonic_ns(), time.thread_time_ns()
    burn_until_sampled(seconds)
    measured = {
        "name": task.name,
        "cpu": time.thread_time_ns() - cpu,
        "duration": time.monotonic_ns() - start,
        "headers": task.request.headers,
        "has_attribute": hasattr(task.request, HEADER),
    }
    Path(f"{os.getpid()}.{start}.run").write_text(json.dumps(measured))


class Timed(Task):
    """Also times the whole of Celery's function for a run, which sends its signals."""

    def __setattr__(self, name, value):
        def timed(*arguments):
            start = time.monotonic_ns()
            result = value(*arguments)
            Path(f"{os.getpid()}.{start}.outer").write_text(str(time.monotonic_ns() - start))
            return result

        super().__setattr__(name, timed if name == "__trace__" and value else value)


@app.task(name="render", bind=True, base=Timed)
def render(task):
    work(task, 0.15)


@app.task(name="unlabelled", bind=True)
def unlabelled(task):
    work(task, 0.03)


@app.task(name="fails", bind=True)
def fails(task):
    work(task, 0.03)
    raise KeyError("planned")


@app.task(name="retries", bind=True)
def retries(task):
    work(task, 0.03)
    if task.request.retries < 2:
        raise task.retry(countdown=0)


async def publish():
    with labels(tenant="acme"), set_trace_context(5, 6, 7):
        for _ in range(3):
            render.delay()
        retries.delay()
    unlabelled.delay()
    fails.apply_async(headers={"own": "header"})
    print(json.dumps({"pid": os.getpid(), "task": id(asyncio.current_task())}))


if __name__ == "__main__":
    asyncio.run(publish())
