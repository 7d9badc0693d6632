"""The environment switch and `ddprof_native.auto`, in real interpreters that have our .pth file."""

import shutil
import sys

import pytest
from support import ROOT, function_names, messages, run_code, run_python

pytestmark = pytest.mark.interpreter

LIST_MODULES = "import sys; print(*sys.modules)"
COUNT_THREADS = "import os; print(len(os.listdir('/proc/self/task')))"


@pytest.fixture
def env(ddprof_agent):
    return {"DD_TRACE_AGENT_URL": ddprof_agent.url, "DDPROF_NATIVE_RATE": "1000"}


def modules(env, first="pass"):
    return set(run_python("-c", f"{first}; {LIST_MODULES}", env=env).stdout.split())


@pytest.mark.parametrize(
    ("switches", "source"),
    [
        ({"DDPROF_NATIVE_ENABLED": "1"}, ""),
        ({"DDPROF_NATIVE_ENABLED": ' "True" '}, ""),
        ({"DDPROF_NATIVE_ENABLED": "", "DD_PROFILING_ENABLED": "auto"}, ""),
        ({}, "import ddprof_native.auto"),
        ({"DDPROF_NATIVE_ENABLED": "1"}, "import ddprof_native.auto"),
    ],
)
def test_each_way_of_asking_starts_one_profiler(switches, source, env, ddprof_agent):
    result = run_code(f"{source}\nburn_until_sampled()", env=env | switches)
    [upload] = ddprof_agent.wait()
    assert "burn" in function_names(upload.profile)
    assert result.stdout + result.stderr == ""


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"DDPROF_NATIVE_ENABLED": "0", "DD_PROFILING_ENABLED": "true"},
        {"DDPROF_NATIVE_ENABLED": " 'OFF' "},
        {"DD_PROFILING_ENABLED": "False"},
    ],
)
def test_with_the_switch_off_nothing_of_ours_is_imported(switches, env):
    assert not [name for name in modules(env | switches) if "ddprof" in name]


def test_the_switch_turns_the_import_off_too(env, ddprof_agent):
    run_code("import ddprof_native.auto", env=env | {"DDPROF_NATIVE_ENABLED": "0"})
    assert not ddprof_agent.uploads


@pytest.mark.parametrize(
    ("switches", "source"),
    [
        ({"DDPROF_NATIVE_ENABLED": "1"}, "pass"),
        ({"DD_PROFILING_ENABLED": "1", "OTEL_RESOURCE_ATTRIBUTES": "a=%20"}, "pass"),
        ({}, "import ddprof_native.auto"),
        ({}, "from ddprof_native import Profiler; Profiler().start()"),
    ],
)
def test_starting_imports_only_our_own_and_built_in_modules(switches, source, env, ddprof_agent):
    added = modules(env | switches, source) - modules(env) - set(sys.builtin_module_names)
    assert {name.partition(".")[0] for name in added} == {"ddprof_native"}
    ddprof_agent.wait()


def test_ddtrace_keeps_its_own_switch(env, ddprof_agent, tmp_path):
    (tmp_path / "ddtrace.py").write_text("raise SystemExit('ddtrace was imported')")
    env |= {"PYTHONPATH": tmp_path, "DD_PROFILING_ENABLED": "true"}
    [message] = messages(run_code("", env=env).stderr)
    assert "ddtrace is installed" in message
    assert not ddprof_agent.uploads

    assert run_code("", env=env | {"DDPROF_NATIVE_ENABLED": "1"}).stderr == ""
    ddprof_agent.wait()


@pytest.mark.parametrize(
    ("variables", "culprit"),
    [
        ({"DDPROF_NATIVE_ENABLED": "maybe"}, "DDPROF_NATIVE_ENABLED"),
        ({"DDPROF_NATIVE_ENABLED": "1", "DDPROF_NATIVE_AGENT_URL": "?"}, "DDPROF_NATIVE_AGENT_URL"),
    ],
)
def test_a_bad_switch_or_address_gives_one_warning_and_no_profiler(variables, culprit, env):
    result = run_python("-c", COUNT_THREADS, env=env | variables)
    [line] = result.stderr.splitlines()
    assert line.startswith(f"ddprof-native: {culprit} must")
    assert result.stdout == "1\n"


def test_the_application_starts_even_if_the_extension_cannot_load(env, tmp_path):
    unbuilt = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "ddprof_native", tmp_path / "ddprof_native", ignore=unbuilt)
    env |= {"PYTHONPATH": tmp_path, "DDPROF_NATIVE_ENABLED": "1"}
    result = run_code("print('served')", env=env, cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert line.startswith("ddprof-native: running without the profiler")
    assert result.stdout == "served\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="concurrent.interpreters is new in 3.14")
def test_a_subinterpreter_starts_no_second_profiler(env, ddprof_agent):
    source = "from concurrent import interpreters; interpreters.create().close()"
    assert run_code(source, env=env | {"DDPROF_NATIVE_ENABLED": "1"}).stderr == ""
    assert len(ddprof_agent.wait()) == 1


def test_an_explicit_profiler_takes_over(env, ddprof_agent):
    source = """
        from ddprof_native import Profiler
        Profiler(service="explicit").start()
        import ddprof_native.auto
    """
    run_code(source, env=env | {"DDPROF_NATIVE_ENABLED": "1"})
    assert [upload.tags["service"] for upload in ddprof_agent.wait()] == ["explicit"]


def test_a_module_names_the_service_and_sitecustomize_still_runs(env, ddprof_agent, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    (tmp_path / "shop.py").touch()
    env |= {"PYTHONPATH": tmp_path, "DDPROF_NATIVE_ENABLED": "1"}
    assert run_python("-m", "shop", "-m", "other", env=env).stdout == "customized\n"
    assert ddprof_agent.wait()[0].tags["service"] == "shop"
