"""What people type on a first try gives what they meant, or a line that says what to type."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pages import profile_of, sample
from support import TIMEOUT, clean_env, run_python

from ddprof_native import Profile
from ddprof_native._config.settings import Settings
from ddprof_native.reports import TextReport

PROFILE = profile_of([sample("main Shop.render", 0, 10)])


@pytest.fixture
def saved(command):
    PROFILE.save("in.pprof")
    return "in.pprof"


@pytest.mark.parametrize("output", ["app.py", "app.html"])
def test_run_does_not_put_pprof_in_a_script_or_a_page(output, tmp_path):
    for name in output, "input.txt":
        (tmp_path / name).write_text("pass")
    words = ("-m", "ddprof_native", "run", "-o", output, "input.txt")
    assert "run writes pprof" in run_python(*words, cwd=tmp_path, status=2).stderr
    assert (tmp_path / output).read_text() == "pass"


@pytest.mark.parametrize("output", ["out.pb.gz", "out.prof", "OUT.PPROF"])
def test_every_name_of_a_pprof_file_gets_pprof(output, command, saved):
    command("report", saved, "-o", output)
    assert Profile.load(output).samples == PROFILE.samples


@pytest.mark.parametrize(("name", "output"), [("report", "flame.svg"), ("diff", "out.json")])
def test_text_goes_under_another_format_s_suffix_only_when_asked(name, output, command, saved):
    assert "its suffix asks for" in command(name, saved, saved, "-o", output, status=2).err
    assert not os.path.exists(output)
    command(name, saved, saved, "-o", output, "--format", "text")
    assert "Total CPU time" in Path(output).read_text()


@pytest.mark.parametrize("typed", ["render", "shop.Shop.render", "Render"])
def test_a_function_that_is_nearly_named_is_suggested(typed, command, saved):
    result = command("report", saved, "--function", typed, status=2)
    assert result.err.endswith(f"--function {typed}; did you mean Shop.render?\n")


def test_a_first_word_that_is_no_command(command):
    assert "type: ddprof-native run app.py 'a b'" in command("app.py", "a b", status=2).err
    assert command("help").out == command("--help").out


def test_check_into_a_pipe_that_has_closed_gives_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        words = [sys.executable, "-m", "ddprof_native", "check"]
        result = subprocess.run(
            words, stdout=pipe, stderr=subprocess.PIPE, env=clean_env(), timeout=TIMEOUT
        )
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(("typed", "seconds"), [("30 seconds", 30), ("2 Minutes", 120)])
def test_a_unit_may_be_spelt_out(typed, seconds):
    settings = Settings({}, {"DDPROF_NATIVE_UPLOAD_INTERVAL": typed})
    assert settings.values["upload_interval"] == seconds


def test_a_report_that_is_given_a_profile_says_where_that_goes():
    with pytest.raises(TypeError, match=r"profile\.replay\(report\)"):
        TextReport(PROFILE)
