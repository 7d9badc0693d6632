"""One program under the profiler that its argument names: ours, ddtrace's or Pyroscope's."""

import asyncio
import os
import sys
import threading

from support import burn


def contend():
    lock = threading.Lock()
    waiter = threading.Thread(target=lock.acquire)
    with lock:
        waiter.start()
        burn(0.15)
    waiter.join()


async def handle(tracer):
    with tracer.trace("request", span_type="web", resource="GET /cart"):
        burn(0.15)
        await asyncio.to_thread(burn, 0.15)
        return [bytes(1 << 20) for _ in range(50)]


def beside_the_tracer(make_profiler):
    import ddtrace

    ddtrace.patch(futures=True)
    profiler = make_profiler()
    profiler.start()
    kept = asyncio.run(handle(ddtrace.tracer))
    contend()
    profiler.stop()
    return kept


def labelled(label):
    with label({"tenant": "acme"}):
        burn(0.3)
        return [bytes(1 << 20) for _ in range(50)]


if sys.argv[1] == "ddtrace":
    from ddtrace.profiling import Profiler

    beside_the_tracer(Profiler)
elif sys.argv[1] == "ours-datadog":
    from ddprof_native import Profiler

    beside_the_tracer(lambda: Profiler(memory=True, upload_timeout=120))
elif sys.argv[1] == "pyroscope":
    import pyroscope

    pyroscope.configure(
        application_name="shop",
        server_address=os.environ["RECEIVER"],
        basic_auth_username="123",
        basic_auth_password="token",
        tenant_id="team",
        tags={"region": "eu"},
        mem_enabled=True,
        upload_interval=3600,
    )
    kept = labelled(pyroscope.tag_wrapper)
    pyroscope.shutdown()
else:
    from ddprof_native import Profiler, labels

    with Profiler(
        service="shop",
        pyroscope_url=os.environ["RECEIVER"].replace("//", "//123:token@"),
        pyroscope_headers={"X-Scope-OrgID": "team"},
        tags={"region": "eu"},
        memory=True,
        upload_timeout=120,
    ):
        kept = labelled(labels)
