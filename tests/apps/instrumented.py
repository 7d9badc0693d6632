"""Serves requests in each framework, under a tracer's own instrumentation of it.

Saves a profile for each, and prints the names that the tracer gave to its root spans.
"""

import asyncio
import contextlib
import json
import sys

import frameworks
from calls import call_asgi, call_wsgi
from sampling import burn_ticks

from ddprof_native import record

roots = []


def instrument_ddtrace():
    import ddtrace

    class Collects:
        def process_trace(self, spans):
            roots.extend(span.resource for span in spans if span.parent_id is None)

    ddtrace.tracer.configure(trace_processors=[Collects()])
    ddtrace.patch(fastapi=True, flask=True, django=True)


def instrument_opentelemetry():
    from opentelemetry import trace
    from opentelemetry.instrumentation.django import DjangoInstrumentor
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.instrumentation.flask import FlaskInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Collects(SpanProcessor):
        def on_end(self, span):
            if span.parent is None:
                roots.append(span.name)

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(Collects())
    frameworks.use_django_urls([])
    for instrumentor in DjangoInstrumentor, FastAPIInstrumentor, FlaskInstrumentor:
        instrumentor().instrument()


def view(id: str):
    burn_ticks(recording, 5)
    return id


tracer, first = sys.argv[1:]
names = {}
with record(rate=1) if first == "profiler" else contextlib.nullcontext():
    globals()[f"instrument_{tracer}"]()
    for framework in "fastapi", "flask", "django_wsgi", "django_asgi":
        app = getattr(frameworks, f"{framework}_app")({"users": view})
        with record() as recording:
            for path in "/users/1", "/users/2", "/absent":
                if framework in ("flask", "django_wsgi"):
                    call_wsgi(app, f"GET {path}")
                else:
                    asyncio.run(call_asgi(app, f"GET {path}"))
        recording.profile.save(f"{framework}.pprof")
        names[framework], roots[:] = roots.copy(), []
print(json.dumps(names))
