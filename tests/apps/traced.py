"""Burns CPU at named places under a real tracer, and prints which span each should have.

Arguments: the scenario, the tracer, `before` or `after` the profiler, `instrumented` or `plain`.
"""

import asyncio
import contextvars
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from support import burn, until

from ddprof_native import Profiler, labels, set_trace_context

scenario, name, order, pools = sys.argv[1:]
truth = {"spans": {}, "instrumented": pools == "instrumented"}


class Datadog:
    def __init__(self):
        import ddtrace

        self.versioned, self.tracer = ddtrace, ddtrace.tracer
        if truth["instrumented"]:
            ddtrace.patch(futures=True)

    def span(self, is_request=False):
        return self.tracer.trace("unrouted", span_type="web" if is_request else None)

    def route(self, span, endpoint):
        span.resource = endpoint

    def end_again(self, span):
        span.finish()

    def current(self):
        return getattr(self.tracer.current_trace_context(), "span_id", None)


class OpenTelemetry:
    def __init__(self):
        from opentelemetry import trace, version
        from opentelemetry.sdk.trace import TracerProvider

        self.versioned, self.api, self.tracer = version, trace, TracerProvider().get_tracer("test")
        if truth["instrumented"]:
            from opentelemetry.instrumentation.threading import ThreadingInstrumentor

            ThreadingInstrumentor().instrument()

    def span(self, is_request=False):
        kind = self.api.SpanKind.SERVER if is_request else self.api.SpanKind.INTERNAL
        return self.tracer.start_as_current_span("unrouted", kind=kind)

    def route(self, span, endpoint):
        span.update_name(endpoint)

    def end_again(self, span):
        span.end()

    def current(self):
        return self.api.get_current_span().get_span_context().span_id or None


def visit(place, span):
    truth["spans"][place] = span
    with labels(place=place):
        goal = profiler.stats()["ticks"] + 15
        burn(0.025)  # all those ticks may pass while this thread waits for the GIL, outside burn()
        for _ in until(lambda: profiler.stats()["ticks"] >= goal):
            burn(0.005)


def job(letter, submitters_span):
    assert tracer.current() == (submitters_span if truth["instrumented"] else None)
    visit(f"job {letter}", submitters_span)
    with tracer.span():
        visit(f"span in job {letter}", tracer.current())
    visit(f"job after its span {letter}", submitters_span)


async def request(letter, pool):
    with tracer.span(is_request=True) as root:
        await asyncio.sleep(0)
        visit(f"root {letter}", tracer.current())
        with tracer.span():
            await asyncio.sleep(0)
            visit(f"child {letter}", tracer.current())
            await asyncio.wrap_future(pool.submit(job, letter, tracer.current()))
        visit(f"root again {letter}", tracer.current())
        left_behind = contextvars.copy_context()
        tracer.route(root, f"GET /{letter}")
    tracer.end_again(root)
    visit(f"afterwards {letter}", None)
    left_behind.run(visit, f"ended {letter}", None)


def requests():
    async def serve(pool):
        await asyncio.gather(request("a", pool), request("b", pool))

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(serve(pool))
        pool.submit(visit, "untraced job", None).result()
    with tracer.span():
        left_behind = contextvars.copy_context()
        profiler.stop()
    with tracer.span():
        profiler.start()
        visit("open at the start", tracer.current())
    left_behind.run(visit, "ended while stopped", None)
    visit("after the restart", None)


def fork():
    with tracer.span():
        if os.fork() == 0:
            visit("inherited", tracer.current())
            with tracer.span():
                visit("own", tracer.current())
            return
    os.wait()
    sys.exit()


def unknown():
    profiler.stop()
    profiler.start()
    with tracer.span():
        visit("span", None)


def together():
    other = Datadog()
    with tracer.span():
        with set_trace_context(1, 7):
            with other.span():
                with tracer.span():
                    visit("innermost", tracer.current())
                visit("back in ddtrace", other.current())
            visit("back in the manual span", 7)
        visit("back in the outermost", tracer.current())
    visit("outside", None)


profiler = Profiler(rate=1000, max_overhead=0)
if order == "after":
    profiler.start()
tracer = {"ddtrace": Datadog, "otel": OpenTelemetry}[name]()
if scenario == "unknown":
    tracer.versioned.__version__ = "99.0"
if order == "before":
    profiler.start()
globals()[scenario]()
if name == "ddtrace":
    truth["runtime id"] = sys.modules["ddtrace.internal.runtime"].get_runtime_id()
print(json.dumps(truth))
