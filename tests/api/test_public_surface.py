"""Every public name, argument and option. Each is a promise: add to these lists, never remove."""

import dataclasses
import importlib
import inspect
import pkgutil
import re

import pytest
from support import ROOT

import ddprof_native
from ddprof_native import reports
from ddprof_native._config.settings import SAMPLING, TABLE

PACKAGE = ROOT / "ddprof_native"
COLLECTOR = {"collect": "(sample)", "collect_failed_sample": "()", "export": "(path)"}

# A signature for what is called, and None for what is read.
FUNCTIONS = {
    "clear_trace_context": "()",
    "labels": "(mapping=None, /, **values)",
    "record": "(**sampling)",
    "set_trace_context": "(trace_id, span_id, local_root_span_id=None)",
}
CLASSES = {
    "Collector": COLLECTOR,
    "Frame": dict.fromkeys(["name", "file", "line", "column", "first_line", "module"]),
    "Profile": {
        "endpoints": "()",
        "filter": "(*, function=None, labels=None, awaiting=None)",
        "load": "(*paths)",
        "replay": "(collector, skip_idle=False)",
        "samples": None,
        "save": "(path)",
        "total": "(sample_type)",
    },
    "Profiler": {"flush": "()", "start": "()", "stats": "()", "stop": "(flush=True)"},
    "ProfilerError": {},
    "Sample": dict.fromkeys(["frames", "values", "labels"]),
}
REPORTS = {
    "CollapsedReport": "(sample_type=None)",
    "HtmlReport": "(sample_type=None, *, title='Profile')",
    "PprofReport": "(sample_type=None)",
    "SpeedscopeReport": "(sample_type=None)",
    "TextReport": "(sample_type=None, *, top=10, fold=True, colour=False)",
}
SAMPLING_KEYWORDS = """
    rate max_overhead cpu_timers max_frames timeline stitch task_markers stall_threshold memory
    memory_interval endpoint_names requests locks exceptions
"""
OTHER_KEYWORDS = """
    service env version tags agent_url output_prefix export upload_interval upload_timeout
    otlp_endpoint otlp_headers otlp_compression otlp_timeout otlp_certificate
    otlp_client_certificate otlp_client_key pyroscope_url pyroscope_headers
    flush_on_sigterm module_names code_provenance log_level control
"""
READING = """
    -o --output --format --type --top --thread --label --function --skip-idle --only-idle
    --module-names
"""
COMMANDS = {
    "run": "-o --output --rate --memory --exceptions",
    "report": f"{READING} --no-fold",
    "diff": f"{READING} --fail-above",
    "dump": "--json --no-fold",
    "top": "--by --type",
    "record": "--duration -o --output",
    "attach": "",
    "check": "--upload",
}


def public(names):
    return {name for name in names if name[0].isalpha()}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def members(owner):
    names = public(dir(owner)) - set(dir(RuntimeError))
    values = {name: getattr(owner, name) for name in names}
    return {name: signature(value) if callable(value) else None for name, value in values.items()}


def test_modules():
    for package, expected in (ddprof_native, {"auto", "reports"}), (reports, set()):
        assert public(module.name for module in pkgutil.iter_modules(package.__path__)) == expected


def test_names():
    assert public(dir(ddprof_native)) - {"auto", "reports"} == {*FUNCTIONS, *CLASSES}
    assert set(ddprof_native.__all__) == {*FUNCTIONS, *CLASSES}
    assert public(dir(reports)) == set(reports.__all__) == set(REPORTS)
    assert re.fullmatch(r"\d+\.\d+\.\d+\S*", ddprof_native.__version__)


def test_arguments_and_attributes():
    assert {name: signature(getattr(ddprof_native, name)) for name in FUNCTIONS} == FUNCTIONS
    assert {name: members(getattr(ddprof_native, name)) for name in CLASSES} == CLASSES
    for name in "Frame", "Sample":  # which may be made with their fields in order
        fields = dataclasses.fields(getattr(ddprof_native, name))
        assert [field.name for field in fields] == list(CLASSES[name])
    for name, arguments in REPORTS.items():
        assert signature(getattr(reports, name)) == arguments
        assert members(getattr(reports, name)()) == COLLECTOR


def test_keywords_and_their_variables():
    assert {row.name for row in SAMPLING} == set(SAMPLING_KEYWORDS.split())
    assert {row.name: row.variables[0].name for row in TABLE} == {
        name: f"DDPROF_NATIVE_{name.upper()}"
        for name in (SAMPLING_KEYWORDS + OTHER_KEYWORDS).split()
    }


def test_commands(command):
    assert re.findall(r"^    (\w+)", command("--help").out, re.MULTILINE) == list(COMMANDS)
    for name, options in COMMANDS.items():
        lines = re.findall(r"^  (-.*?)(?:  |$)", command(name, "--help").out, re.MULTILINE)
        found = re.findall(r"(?<!\S)-[\w-]+", " ".join(lines))
        assert set(found) == {"-h", "--help", *options.split()}


def test_the_pytest_plugin(ddprof, ddprof_agent, pytestconfig):
    plugin = importlib.import_module("ddprof_native._pytest.plugin")
    parser = pytest.Parser(_ispytest=True)
    plugin.pytest_addoption(parser)
    options = {name for option in parser.getgroup("ddprof").options for name in option.names()}
    assert options == {"--ddprof", "--no-ddprof", "--ddprof-dir"}
    assert set(parser._inidict) == {"ddprof", "ddprof_dir"}
    marker = "ddprof_limit(cpu=None, loop_stall=None, alloc=None):"
    assert any(line.startswith(marker) for line in pytestconfig.getini("markers"))

    assert members(type(ddprof)) == {"stop": "()", "profile": None}
    assert members(ddprof_agent) == {"url": None, "uploads": None, "wait": "(count=1, timeout=10)"}
    with ddprof_native.Profiler(agent_url=ddprof_agent.url):
        pass
    assert public(dir(ddprof_agent.wait()[0])) == {"headers", "event", "tags", "profile"}
