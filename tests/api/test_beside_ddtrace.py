"""Our settings beside the real ddtrace's, for seeded random input. `make tracers` installs it.

Addresses are only resolved. ddtrace itself is always given a loopback port of the test's.
"""

import itertools
import json
import random
import re
import sys

import pytest
from receivers import Receiver
from support import ROOT, TIMEOUT, dead_agent, run_code, run_python
from tracers import QUIET_DDTRACE, TRACERS, needs_tracers

from ddprof_native._config import datadog_files, destinations, process_identity
from ddprof_native._config.settings import Settings

pytestmark = needs_tracers

UNNAMED = "unnamed-python-service"  # what Datadog calls a service with no name
FILES = """
    app.py shop/__init__.py shop/__main__.py shop/main.py shop/web/__init__.py shop/web/wsgi.py
    plain/main.py plain/jobs/nightly.py data/only/job.py data/rows.csv venv/bin/gunicorn
"""
PRINT_SERVICE = "import ddtrace; print(ddtrace.config.service or '')"

PIECES = [*"ab1é::::,,,  ;=\t\n\"'[{/", "env", "http://x", "Ann Lee", ", "]
WORDS = ["true", "False", "1", "0", "YES", "no", "on", "off", "auto", "t", "enabled", "2"]
SWITCHES = {
    "DD_PROFILING_TIMELINE_ENABLED": "timeline",
    "DD_PROFILING_ENABLE_CODE_PROVENANCE": "code_provenance",
    "DD_PROFILING_MEMORY_ENABLED": "memory",
    "DD_PROFILING_ENDPOINT_COLLECTION_ENABLED": "endpoint_names",
}
ADDRESSES = {
    "DD_TRACE_AGENT_URL": ["http://url.invalid:1"],
    "DD_TRACE_AGENT_HOSTNAME": ["hostname.invalid", "fd00::1"],
    "DD_AGENT_HOST": ["host.invalid"],
    "DD_TRACE_AGENT_PORT": ["2"],
    "DD_AGENT_PORT": ["3"],
}
NAMES = {
    "DD_SERVICE": "dd",
    "DD_ENV": "dd",
    "DD_TAGS": "service:tagged,version:tagged",
    "OTEL_SERVICE_NAME": "otel",
    "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=new,deployment.environment=old,"
    "service.name=attribute",
}
CLOUDS = """
    AWS_LAMBDA_FUNCTION_NAME K_SERVICE FUNCTION_TARGET FUNCTION_NAME GCP_PROJECT WEBSITE_SITE_NAME
    FUNCTIONS_WORKER_RUNTIME FUNCTIONS_EXTENSION_VERSION
"""
ARGUMENTS = "-m -c --flag --ddtrace a=b shop shop.web json missing python3 data plain/jobs link"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("beside") / "project"
    for name in FILES.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("" if "__init__" in name else PRINT_SERVICE)
    (folder / "link").symlink_to("shop/web/wsgi.py")
    return folder


@pytest.fixture(scope="module")
def with_ddtrace():
    with dead_agent() as url:
        yield QUIET_DDTRACE | {"DD_TRACE_AGENT_URL": url, "PYTHONPATH": TRACERS}


def tag_cases(rng):
    for _ in range(400):
        typed = "".join(rng.choices(PIECES, k=rng.randint(1, 8)))
        if not re.fullmatch(r"\s*([\"']).*\1\s*", typed, re.DOTALL):  # we remove those quotes
            yield {"question": "profiling", "environ": {"DD_PROFILING_TAGS": typed}}


def switch_cases(rng):
    for word in WORDS:
        interval = {"DD_PROFILING_UPLOAD_INTERVAL": rng.choice(["1.000", "30", "1e2", " 2.5"])}
        yield {"question": "profiling", "environ": dict.fromkeys(SWITCHES, word) | interval}


def address_cases(rng):
    for values in itertools.product(*([None, *each] for each in ADDRESSES.values())):
        environ = {name: value for name, value in zip(ADDRESSES, values, strict=True) if value}
        yield {"question": "agent_url", "environ": environ}


def name_cases(rng):
    for _ in range(200):
        environ = {name: value for name, value in NAMES.items() if rng.random() < 0.1}
        if rng.random() < 0.4:
            environ |= {name: name.lower() for name in rng.sample(CLOUDS.split(), 4)}
        words = rng.choices(ARGUMENTS.split() * 2 + FILES.split(), k=rng.randint(0, 4))
        argv = [rng.choice(["-c", "venv/bin/gunicorn", *rng.sample(FILES.split(), 2)]), *words]
        yield {"question": "names", "environ": environ, "argv": argv}


def file_cases(rng, folder):
    values = ["prod", "1.10", "true", "a:1,b:2", "a#b", "'a # b'", '"http://x:1"', "Ann Lee", "é"]
    for number in range(30):
        indent, lines = " " * rng.randint(1, 4), ["apm_configuration_default:"]
        for key in rng.sample(["DD_ENV", '"DD_SERVICE"', "DD_TAGS", "DD_VERSION"], 3):
            lines += [f"{indent}{key}: {rng.choice(values)}{rng.choice(['', ' ', ' # why'])}"]
            lines += rng.choice([[], [""], ["# DD_ENV: old"]])
        lines = rng.choice([[], ["---"], ["config_id: abc"]]) + lines
        lines += rng.choice([[], ["rules: []"], ["tags:", "  DD_ENV: no"]])
        (path := folder / f"{number}.yaml").write_text(rng.choice(["\n", "\r\n"]).join(lines))
        yield {"question": "file", "environ": {"_DD_SC_LOCAL_FILE_OVERRIDE": str(path)}}


@pytest.fixture(scope="module")
def answers(project, with_ddtrace):
    """For each kind of case, the cases and ddtrace's answers. One child gives them all."""
    rng = random.Random(17)
    kinds = {each: list(each(rng)) for each in (tag_cases, switch_cases, address_cases, name_cases)}
    kinds[file_cases] = list(file_cases(rng, project.parent))
    result = run_python(
        ROOT / "tests/apps/ddtrace_settings.py",
        input=json.dumps([case for cases in kinds.values() for case in cases]),
        env=with_ddtrace | {"PYTHONPATH": f"{TRACERS}:{project}"},
        cwd=project,
    )
    given = iter(json.loads(result.stdout.splitlines()[-1]))  # ddtrace may import app.py
    return {kind: [(case, next(given)) for case in cases] for kind, cases in kinds.items()}


@pytest.mark.parametrize("variable", ["DD_TAGS", "DD_PROFILING_TAGS"])
def test_tags_are_ddtraces_and_nothing_is_dropped_in_silence(variable, answers):
    quiet = 0
    for case, theirs in answers[tag_cases]:
        typed = case["environ"]["DD_PROFILING_TAGS"]
        settings = Settings({}, {variable: typed})
        ours = settings.values["tags"]
        assert ours == {key: value for key, value in theirs["tags"].items() if value}, typed
        if not settings.warnings:
            kept = "".join(f"{key}:{value}" for key, value in ours.items())
            assert set(re.sub(r"[\s,\"']", "", typed)) <= set(kept), typed
            quiet += bool(ours)
    assert quiet >= 5


def test_switches_and_the_interval_are_ddtraces(answers):
    for case, theirs in answers[switch_cases]:
        ours = Settings({}, case["environ"]).values
        for name in (*SWITCHES.values(), "upload_interval"):
            assert ours[name] == theirs[name], case


def test_the_agents_address_is_ddtraces(answers):
    for case, theirs in answers[address_cases]:
        assert destinations.choose(Settings({}, case["environ"])) == {"datadog": theirs}, case


def test_the_service_is_ddtraces(answers, project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", [*sys.path, str(TRACERS)])
    for case, theirs in answers[name_cases]:
        monkeypatch.setattr(sys, "argv", case["argv"])
        ours = process_identity.given_tags(Settings({}, case["environ"]), for_datadog=True)
        theirs["service"] = theirs["service"] or UNNAMED
        assert {name: ours.get(name) for name in theirs} == theirs, case
    found = {theirs["service"] for _, theirs in answers[name_cases]}
    assert found >= {"project", "shop", "shop.web", "only", "k_service", "website_site_name"}


def test_the_agents_file_is_read_as_ddtrace_reads_it(answers, monkeypatch):
    for case, theirs in answers[file_cases]:
        monkeypatch.setattr(datadog_files, "LOCAL", case["environ"]["_DD_SC_LOCAL_FILE_OVERRIDE"])
        environ, warnings = {}, []
        datadog_files.apply(environ, warnings)
        assert (environ, warnings, len(theirs)) == (theirs, [], 3), case


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "is_preloaded", "service"),
    [
        ("shop/main.py", False, "shop"),
        ("-m shop.web.wsgi", False, "shop.web"),
        ("-m shop", True, UNNAMED),
    ],
)
def test_a_profiler_that_starts_before_ddtrace_foresees_its_name(
    command, is_preloaded, service, project, with_ddtrace, ddprof_agent
):
    env = with_ddtrace | {"DDPROF_NATIVE_ENABLED": "1", "DDPROF_NATIVE_AGENT_URL": ddprof_agent.url}
    if is_preloaded:  # as ddtrace-run does it
        env["PYTHONPATH"] = f"{TRACERS}/ddtrace/bootstrap:{TRACERS}"
    theirs = run_python(*command.split(), env=env, cwd=project).stdout.strip() or UNNAMED
    assert ddprof_agent.wait()[0].tags["service"] == theirs == service


@pytest.mark.slow
@pytest.mark.parametrize("is_on", [True, False])
def test_the_endpoint_switch_keeps_the_name_out_of_everything(is_on, with_ddtrace, ddprof_agent):
    source = """
        import ddtrace, ddprof_native
        with ddprof_native.Profiler(rate=1000, memory=True, memory_interval=4096):
            with ddtrace.tracer.trace("request", resource="GET /private", span_type="web"):
                kept = [bytes(1 << 20) for _ in range(8)]
                burn_until_sampled()
    """
    env = {
        "DD_PROFILING_ENDPOINT_COLLECTION_ENABLED": is_on,
        "DDPROF_NATIVE_UPLOAD_TIMEOUT": TIMEOUT,
    }
    run_code(source, env=with_ddtrace | env | {"DDPROF_NATIVE_AGENT_URL": ddprof_agent.url})
    [upload] = ddprof_agent.wait()
    in_span = [each for each in upload.profile.samples if "span id" in each.labels]
    assert any(each.values["heap-space"] for each in in_span)
    names = {each.labels.get("trace endpoint") for each in in_span}
    assert ("GET /private" in names) if is_on else (names == {None})
    assert upload.event["endpoint_counts"] == ({"GET /private": 1} if is_on else None)


@pytest.mark.slow
def test_the_tags_of_an_upload_from_azure_are_ddtraces(with_ddtrace):
    env = with_ddtrace | {
        "DD_AZURE_APP_SERVICES": "1",
        "WEBSITE_OWNER_NAME": "0A1B+Shop-RG-EastUSwebspace-Linux",
        "WEBSITE_SITE_NAME": "Shop",
        "WEBSITE_INSTANCE_ID": "abc",
        "WEBSITE_POD_NAME": "pod",
        "DD_TAGS": "a:1,bare,url=http://x,b=2",
        "DD_PROFILING_API_TIMEOUT_MS": TIMEOUT * 1000,
    }
    source = """
        import ddtrace.profiling, ddprof_native
        ddtrace.config.service = "set-in-code"
        for module in ddprof_native, ddtrace.profiling:
            profiler = module.Profiler()
            profiler.start()
            profiler.stop()
    """
    with Receiver() as agent:
        run_code(source, env=env | {"DD_TRACE_AGENT_URL": agent.url})
    lists = [re.search(rb'"tags_profiler":"(.*?)"', each.body) for each in agent.requests]
    own = ("profiler_", "runtime-id:")
    ours, theirs = (
        {tag for tag in found[1].decode().split(",") if tag and not tag.startswith(own)}
        for found in filter(None, lists)
    )
    assert ours == theirs >= {"aas.resource.group:Shop-RG", "service:set-in-code", "url=http://x"}
