"""The package as a user gets it: from a git URL, into an environment outside the checkout."""

import shutil
import sys

import pytest
from support import ROOT, function_names, program, run, run_python


@pytest.fixture
def sources(tmp_path):
    """The checkout as it is now, committed or not, without what git ignores."""
    copy = tmp_path / "sources"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.mark.slow
def test_install_from_git_profile_an_unchanged_program_and_uninstall(
    sources, tmp_path, ddprof_agent
):
    git = ("git", "-C", sources, "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot")
    run_python("-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    quickly = {"CFLAGS": "-O0"}  # optimising would take most of a minute
    run(*pip, "install", "--no-cache-dir", f"git+{sources.as_uri()}", env=quickly, timeout=900)
    shutil.rmtree(sources)

    (tmp_path / "app.py").write_text(program("burn_until_sampled(0.3)"))
    env = {"DDPROF_NATIVE_ENABLED": "1", "DD_TRACE_AGENT_URL": ddprof_agent.url}
    assert run(python, "app.py", env=env, cwd=tmp_path).stderr == ""
    [upload] = ddprof_agent.wait()
    assert upload.tags["service"] == "app"
    assert "burn" in function_names(upload.profile)

    assert "burn" in run(python.with_name("ddprof-native"), "run", "app.py", cwd=tmp_path).stderr
    assert list(tmp_path.glob("venv/lib/*/site-packages/ddprof_native/py.typed"))
    report = (python.with_name("ddprof-native"), "report", "profile.pprof", "--format", "html")
    run(*report, "-o", "report.html", cwd=tmp_path)
    assert '"burn"' in (tmp_path / "report.html").read_text()

    run(*pip, "uninstall", "--yes", "ddprof-native")
    assert not list(tmp_path.glob("venv/**/*ddprof*"))
    assert run(python, "app.py", env=env, cwd=tmp_path).stderr == ""


def test_missing_system_packages_fail_the_build_with_the_command_for_them(sources, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    (tools / "cc").symlink_to(shutil.which("cc"))
    env = {"PATH": tools, "CC": "cc", "CFLAGS": "-nostdinc"}
    result = run_python("setup.py", "build_ext", env=env, cwd=sources, status=1)
    assert "apt-get install protobuf-c-compiler libprotobuf-c-dev libcurl4-" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "disguise",
    [
        "sys.version_info = (3, 10, 0)",
        "sys.version_info = (3, 16, 0)",
        "sys.version_info = (3, 13, 0); sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
        "sys.implementation.name = 'pypy'",
        "sys.platform = 'darwin'",
        "sys.maxsize = 2**31 - 1",
    ],
)
def test_any_other_interpreter_is_refused(disguise):
    imports = "import pkgutil, runpy, sys, sysconfig, setuptools.command.build_ext"
    source = f"{imports}; {disguise}; runpy.run_path('setup.py')"
    result = run_python("-c", source, "--version", cwd=ROOT, status=1)
    assert result.stderr.startswith("ddprof-native needs CPython 3.11 to 3.15")
