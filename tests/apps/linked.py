"""Serves two requests under OpenTelemetry's SDK, and prints the spans as Tempo would get them.

Arguments: the scenario, the stand-in's URL, and a prefix for files.
"""

import asyncio
import json
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from exported import be_sampled
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import TIMEOUT, burn

from ddprof_native import Profiler, labels, record

scenario, url, prefix = sys.argv[1:]
logging.basicConfig()
exporter = InMemorySpanExporter()
profiler = Profiler(
    pyroscope_url=url,
    output_prefix=prefix,
    rate=1000,
    max_overhead=0,
    upload_interval="30min",
    upload_timeout=TIMEOUT,
)


def new_tracer(*processors, **limits):
    provider = TracerProvider(span_limits=SpanLimits(**limits))
    for each in (*processors, SimpleSpanProcessor(exporter)):
        provider.add_span_processor(each)
    return provider.get_tracer("test")


def work(request, place):
    with labels(request=request, place=place):
        burn(0.025)
        be_sampled(profiler)


async def work_in_task(*arguments):
    work(*arguments)


async def serve(tracer, name, pool, caller=None):
    def job():
        with tracer.start_as_current_span("in job"):
            work(name, "span in job")

    with tracer.start_as_current_span(name, caller, trace.SpanKind.SERVER):
        await asyncio.sleep(0)
        work(name, "root")
        with tracer.start_as_current_span("child"), tracer.start_as_current_span("grandchild"):
            work(name, "grandchild")
            await asyncio.create_task(work_in_task(name, "task"))
            await asyncio.wrap_future(pool.submit(work, name, "job"))
            await asyncio.to_thread(job)
            outliving = asyncio.create_task(work_in_task(name, "task of an ended span"))
        await outliving
    work(name, "afterwards")


def requests(*processors):
    tracer = new_tracer(*processors)
    remote = trace.SpanContext(7, 8, is_remote=True, trace_flags=trace.TraceFlags(1))
    caller = trace.set_span_in_context(trace.NonRecordingSpan(remote))

    async def main(pool):
        await asyncio.gather(serve(tracer, "a", pool), serve(tracer, "b", pool, caller))

    with profiler, ThreadPoolExecutor(1) as pool:
        asyncio.run(main(pool))


def beside_pyroscope_otel():
    from pyroscope.otel import PyroscopeSpanProcessor

    requests(PyroscopeSpanProcessor())


def attributes():
    tracer = new_tracer()
    with record():
        tracer.start_span("only recording").end()
        with Profiler(output_prefix=prefix):
            tracer.start_span("only files").end()
        early = tracer.start_span("open at the start")
        with profiler:
            early.end()
            tracer.start_span("own", attributes={"pyroscope.profile.id": "mine"}).end()
            new_tracer(max_span_attribute_length=8).start_span("short values").end()
            for name, count in ("room for one", 1), ("full", 2):
                span = new_tracer(max_span_attributes=2).start_span(name, attributes={"k0": 0})
                span.set_attributes({f"k{n}": n for n in range(1, count)})
                span.end(end_time=span.start_time + 1)
            if os.fork() == 0:
                tracer.start_span("in a child").end()
                os._exit("pyroscope.profile.id" not in exporter.get_finished_spans()[-1].attributes)
            assert os.wait()[1] == 0
        tracer.start_span("stopped").end()


globals()[scenario]()
spans = [
    {
        "name": span.name,
        "id": f"{span.context.span_id:016x}",
        "attributes": dict(span.attributes),
        "selector": {
            key.replace(".", "_"): span.resource.attributes[key]
            for key in ("service.name", "service.namespace")
        },
        "range": [span.start_time // 10**6, span.end_time // 10**6],
    }
    for span in exporter.get_finished_spans()
]
print(json.dumps(spans))
