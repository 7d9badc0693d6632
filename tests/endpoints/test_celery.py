"""Each run of a Celery task is a request, with its publisher's ids and labels."""

import base64
import contextvars
import json
import random
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import started
from sampling import burn_seen, cpu, current_labels, inside, label_values
from support import HELPERS, messages, run_code, run_python, wait_until
from tracers import TRACERS, DdtraceSink, needs_tracers

from ddprof_native import Profile, _native, labels, record

celery = pytest.importorskip("celery", reason="needs `make servers`")
pytestmark = pytest.mark.slow

APPS = Path(__file__).parents[1] / "apps"
HEADER = "ddprof_native_origin"
POOLS = ["prefork", "solo", "threads"]
COUNTS = {"render": 3, "retries": 3, "unlabelled": 1, "fails": 1}
WORKER = "-m celery -A celery_tasks worker --without-mingle --without-gossip --without-heartbeat"


def work_off_a_queue(pool, folder):
    (folder / "queue").mkdir()
    env = {"PYTHONPATH": f"{APPS}:{HELPERS}", "DDPROF_NATIVE_ENABLED": 1}
    env |= {"DDPROF_NATIVE_RATE": 1000, "DDPROF_NATIVE_MAX_OVERHEAD": 0}
    env |= {"DDPROF_NATIVE_OUTPUT_PREFIX": "out"}
    publisher = json.loads(run_python(APPS / "celery_tasks.py", env=env, cwd=folder).stdout)
    words = f"{WORKER} --pool {pool} --concurrency 2".split()
    with started(sys.executable, *words, env=env, cwd=folder) as worker:
        wait_until(lambda: len(list(folder.glob("*.run"))) == sum(COUNTS.values()))
        worker.terminate()  # which lets the last run end
        assert not messages(worker.communicate()[1])
    runs = [json.loads(path.read_text()) for path in folder.glob("*.run")]
    outer = [int(path.read_text()) for path in folder.glob("*.outer")]
    profile = Profile.load(*folder.glob("*.pprof"))
    return SimpleNamespace(profile=profile, runs=runs, outer=outer, publisher=publisher)


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """All at once, as a worker mostly waits."""
    folders = [tmp_path_factory.mktemp(pool) for pool in POOLS]
    with ThreadPoolExecutor() as threads:
        return dict(zip(POOLS, threads.map(work_off_a_queue, POOLS, folders), strict=True))


@pytest.fixture(params=POOLS)
def ran(request, workers):
    return workers[request.param]


def work_of(ran, name):
    return ran.profile.filter(function="work", labels={"trace endpoint": name})


def test_each_run_counts_once_and_has_its_own_id(ran):
    endpoints = ran.profile.endpoints()
    assert {name: endpoint.count for name, endpoint in endpoints.items()} == COUNTS
    for name, endpoint in endpoints.items():
        ids = {request.id for request in endpoint.slowest}
        assert len(ids) == COUNTS[name]
        assert label_values(work_of(ran, name), "request id") == ids


def test_latency_and_cpu_are_the_runs_own(ran):
    own = [run for run in ran.runs if run["name"] == "render"]
    ours = sorted(request.duration for request in ran.profile.endpoints()["render"].slowest)
    inner = sorted(run["duration"] for run in own)
    for least, duration, most in zip(inner, ours, sorted(ran.outer), strict=True):
        print("latency", duration / least, duration / most)
        assert least <= duration <= most
    measured = cpu(work_of(ran, "render"))
    print("CPU", measured / sum(run["cpu"] for run in own))
    assert measured == pytest.approx(sum(run["cpu"] for run in own), rel=0.1)


@pytest.mark.parametrize("name", ["render", "retries"])
def test_a_run_has_its_publishers_ids_and_labels(ran, name):
    work = work_of(ran, name)
    assert label_values(work, "origin process id") == {ran.publisher["pid"]}
    assert label_values(work, "origin task id") == {ran.publisher["task"]}
    assert label_values(work, "span id") == {6}
    assert label_values(work, "trace id") == {f"{5:032x}"}
    assert label_values(work, "local root span id") == {None}
    assert label_values(work, "tenant") == {"acme"}
    assert not work.filter(function="publish").samples


def test_a_run_has_nothing_of_the_one_before(ran):
    work = work_of(ran, "unlabelled")
    assert label_values(work, "tenant") == label_values(work, "span id") == {None}


def test_a_task_sees_only_the_applications_headers(ran):
    seen = {(run["name"], str(run["headers"]), run["has_attribute"]) for run in ran.runs}
    own = {"fails": {"own": "header"}}
    assert seen == {(name, str(own.get(name)), False) for name in COUNTS}


@pytest.fixture
def app():
    with celery.Celery(broker="memory://", set_as_current=False) as app:
        app.conf.task_always_eager = True
        yield app


def task_of(app, name, function):
    @app.task(name=name, shared=False)
    def task():
        return function()

    return task


def counts(recording):
    return {name: endpoint.count for name, endpoint in recording.profile.endpoints().items()}


def test_an_eager_task_is_a_request_unless_it_is_inside_one(app):
    task = task_of(app, "eager", lambda: burn_seen(recording, 0.03))
    with record() as recording:
        with labels(place="alone"):
            task.delay().get()
        token = _native.REQUEST.set(request := _native.Request())
        request.name("GET /")
        with labels(place="inside"):
            task.delay().get()
        with labels(place="after"):
            burn_seen(recording, 0.03)
        request.end()
        _native.REQUEST.reset(token)
    assert counts(recording) == {"eager": 1, "GET /": 1}
    samples = inside(recording.profile, burn_seen).samples
    assert {(s.labels["place"], s.labels["trace endpoint"]) for s in samples} == {
        ("alone", "eager"),
        ("inside", "GET /"),
        ("after", "GET /"),
    }


def published(app):
    """The headers of a message, as the broker has them."""
    with app.connection_for_write() as connection:
        app.amqp.send_task_message(
            app.amqp.Producer(connection), "task", app.amqp.create_task_message("id", "task")
        )
        return connection.default_channel.basic_get("celery", no_ack=True).headers


def test_the_header_is_bounded_and_sent_only_while_profiling(app):
    many = {f"key {n}": "v" * 256 for n in range(30)}
    with record(), labels(many | {"request id": "own"}):
        header = published(app)[HEADER]
    assert len(header) < 3000
    assert base64.b64decode(header).count(b"v" * 256) == 7
    assert b"request id" not in base64.b64decode(header)
    assert HEADER not in published(app)


def message(pairs=b"tenant\0acme\0", *, version=1, pid=42, trace=1, span=2, request=0, name=b""):
    sizes = len(pairs), len(name), 0, 0, 0, 0
    head = struct.pack("<Ii6QI6H", version, pid, 3, 0, trace, span, 0, request, 0, *sizes)
    return base64.b64encode(head + pairs + name).decode()


def deliver(task, header):
    from celery.app.trace import build_tracer

    tracer = build_tracer(task.name, task, app=task.app)
    return tracer("id", (), {}, {"id": "id", HEADER: header}).retval


REFUSED = [
    *(None, 7, b"bytes", ["list"], "", "é", "not base64!", "A" * 100_000, message()[:-4]),
    *(message(version=2), message(pid=-1), message(trace=0), message(request=1)),
    message(name=b"a task"),
    *map(message, [b"a\0b", b"a\0\0", b"\0b\0", b"a\0\xff\0", b"a\0b\0a\0c\0", b"task id\0001\0"]),
    message(b"k" * 129 + b"\0v\0"),
    message(b"k\0" + b"v" * 257 + b"\0"),
    message(b"".join(b"%d\0v\0" % n for n in range(33))),
    message(b"".join(b"%d\0%s\0" % (n, b"v" * 256) for n in range(9))),
]


def test_only_a_valid_header_is_accepted(app):
    task = task_of(app, "task", lambda: burn_seen(recording, 0.02))
    with record() as recording:
        for number, header in enumerate([message(), *REFUSED]):
            with labels(number=number):
                deliver(task, header)
    assert counts(recording) == {"task": 1 + len(REFUSED)}
    keys = "number", "tenant", "span id", "origin process id", "origin task id"
    assert {
        tuple(map(s.labels.get, keys)) for s in inside(recording.profile, burn_seen).samples
    } == {
        ("0", "acme", 2, 42, 3),
        *((str(n + 1), None, None, None, None) for n in range(len(REFUSED))),
    }


def test_the_applications_receivers_may_set_labels_around_a_run(app):
    blocks = []

    def enter(**_):
        blocks.append(labels(own="label"))
        blocks[-1].__enter__()

    def leave(**_):
        blocks.pop().__exit__(None, None, None)

    def run_and_look():
        with record():
            signals.task_prerun.connect(enter, task)
            signals.task_postrun.connect(leave, task)
            during = deliver(task, message())
        return during, current_labels()

    signals = pytest.importorskip("celery.signals")
    task = task_of(app, "task", current_labels)
    during, after = contextvars.Context().run(run_and_look)
    assert (during["tenant"], during["own"]) == ("acme", "label")
    assert after == {}


def test_receivers_that_are_older_than_the_profiler_also_run_inside_the_request():
    source = """
        import celery, celery.signals
        from ddprof_native import _native, record

        @celery.signals.task_prerun.connect
        @celery.signals.task_postrun.connect
        def look(**_):
            print(_native.TaskRun.is_in_request())

        @celery.Celery().task
        def task():
            pass

        with record():
            task.apply()
        """
    assert run_code(source).stdout.split() == ["True", "True"]


def test_damaged_headers_never_fail_a_run(app, caplog):
    task = task_of(app, "task", lambda: "done")
    generator = random.Random(1)
    with record() as recording:
        for _ in range(300):
            damaged = bytearray(base64.b64decode(message()))
            damaged[generator.randrange(len(damaged))] = generator.randrange(256)
            assert deliver(task, base64.b64encode(damaged).decode()) == "done"
    assert counts(recording) == {"task": 300}
    assert not [entry for entry in caplog.records if entry.levelname == "ERROR"]


@needs_tracers
@pytest.mark.parametrize("tracer", ["ddtrace", "opentelemetry"])
def test_a_traced_task_counts_once_and_has_its_own_span(tracer):
    source = """
        import os, celery, celery.app.trace
        from ddprof_native import record

        if os.environ["TRACER"] == "ddtrace":
            import ddtrace
            ddtrace.patch(celery=True)
            current = lambda: ddtrace.tracer.current_span().span_id
        else:
            from opentelemetry import trace
            from opentelemetry.instrumentation.celery import CeleryInstrumentor
            from opentelemetry.sdk.trace import TracerProvider
            trace.set_tracer_provider(TracerProvider())
            CeleryInstrumentor().instrument()
            current = lambda: trace.get_current_span().get_span_context().span_id

        app = celery.Celery(broker="memory://")
        @app.task(name="traced")
        def task():
            burn_until_sampled()
            return current()

        message = {"id": "id", "ddprof_native_origin": os.environ["HEADER"]}
        with record() as recording:
            run = celery.app.trace.build_tracer("traced", task, app=app)
            span_id = run("id", (), {}, message).retval
        assert {name: e.count for name, e in recording.profile.endpoints().items()} == {"traced": 1}
        assert {
            (s.labels["span id"], s.labels["trace endpoint"], s.labels["tenant"])
            for s in recording.profile.filter(function="burn").samples
        } == {(span_id, "traced", "acme")}
        """
    with DdtraceSink() as sink:
        run_code(
            source, env=sink.env | {"PYTHONPATH": TRACERS, "TRACER": tracer, "HEADER": message()}
        )
