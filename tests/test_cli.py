import py_compile
import re
import signal
import sys
import zipapp
from pathlib import Path

import pytest
from support import ROOT, function_names, program, run, run_python

from ddprof_native import Frame, Profile, Sample
from ddprof_native.reports._summary import Summary

SHOW_SURROUNDINGS = """
import sys
print(sys.argv, sys.path, __name__, sys.modules["__main__"].__dict__ is globals())
print(sorted(globals()), globals().get("__file__"), __spec__ and __spec__.name)
print(type(__loader__), type(__builtins__), sys.stdin.read())
"""
SUMMARY = re.compile(r"\n(Hottest functions|No CPU time).*", re.DOTALL)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ddprof_run(*words, **options):
    return run_python("-m", "ddprof_native", "run", *words, **options)


def assert_same_as_python(*words, flags=()):
    plain = run_python(*flags, *words, input="typed", status=None)
    ours = run_python(*flags, "-m", "ddprof_native", "run", *words, input="typed", status=None)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert SUMMARY.sub("", ours.stderr) == plain.stderr
    return plain


@pytest.mark.interpreter
@pytest.mark.parametrize(
    "words",
    [
        ["shop/__main__.py"],
        ["./link.py"],
        ["--", "link.py"],
        ["shop"],
        ["shop.pyz"],
        ["shop.pyc"],
        ["-m", "shop"],
        ["-mshop"],
        ["-c", SHOW_SURROUNDINGS],
    ],
    ids=lambda words: " ".join(words)[:16].strip(),
)
def test_the_program_finds_what_python_would_give_it(words):
    Path("shop").mkdir()
    Path("shop/__main__.py").write_text(SHOW_SURROUNDINGS)
    Path("link.py").symlink_to("shop/__main__.py")
    zipapp.create_archive("shop")
    py_compile.compile("link.py", "shop.pyc")
    assert assert_same_as_python(*words, "-o", "x", "--", "--rate", "-h").returncode == 0


def test_a_safe_path_stays_safe():
    Path("app.py").write_text(SHOW_SURROUNDINGS)
    assert assert_same_as_python("app.py", flags=["-P"]).returncode == 0


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('goodbye')", 1),
        ("def fail(): raise OSError(2, 'no')\nfail()", 1),
        ("import sys\nsys.excepthook = lambda *e: print(e[2].tb_frame.f_code.co_name)\n1/0", 1),
        ("def broken(:", 1),
        (
            "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)",
            -signal.SIGINT,
        ),
    ],
    ids=["status", "message", "exception", "hook", "syntax", "ctrl-c"],
)
def test_the_program_ends_as_it_would_under_python(source, status):
    Path("app.py").write_text(source)
    for words in (["app.py"], ["-m", "app"]):
        assert assert_same_as_python(*words).returncode == status
    assert Profile.load("profile.pprof").samples


@pytest.mark.interpreter
def test_the_profile_covers_late_threads_and_exit_handlers_and_none_of_our_frames():
    source = """
        import atexit, os, threading
        def late_thread():
            threading.main_thread().join()
            burn()
        def exit_handler():
            burn()
        threading.Thread(target=late_thread).start()
        atexit.register(exit_handler)
        os.chdir("/")
        burn()
    """
    result = ddprof_run("-o", "out.pprof", "-c", program(source))
    profile = Profile.load("out.pprof")
    assert {"late_thread", "exit_handler"} <= function_names(profile)
    roots = {sample.frames[0].name for sample in profile.filter(function="burn").samples}
    assert roots == {"<module>", "exit_handler", "Thread._bootstrap"}
    assert not {f.name for s in profile.samples for f in s.frames if "/ddprof_native/" in f.file}
    assert result.stdout == ""
    assert "out.pprof" in result.stderr.splitlines()[-1]


@pytest.mark.interpreter
def test_the_example_shows_the_pools_cpu_by_origin_task():
    command = Path(sys.executable).with_name("ddprof-native")
    stderr = run(command, "run", ROOT / "examples/service.py", "0.5").stderr
    origins = re.findall(r"GET /\w+", stderr.partition("Pool CPU by origin task")[2])
    assert sorted(origins) == ["GET /invoice", "GET /login", "GET /search", "GET /stock"]
    assert origins[-1] == "GET /stock"


def test_the_environment_starts_nothing_in_the_program_or_its_children(ddprof_agent):
    source = "import ddprof_native.auto, subprocess, sys; subprocess.run([sys.executable, '-c0'])"
    env = {"DDPROF_NATIVE_ENABLED": "1", "DD_TRACE_AGENT_URL": ddprof_agent.url}
    ddprof_run("-c", source, env=env)
    assert not ddprof_agent.uploads


def test_the_switch_does_not_turn_run_off():
    ddprof_run("-c", program("burn()"), env={"DDPROF_NATIVE_ENABLED": "0"})
    assert "burn" in function_names(Profile.load("profile.pprof"))


def test_a_forked_child_does_not_write_the_parents_file():
    result = ddprof_run("-c", "import os\nif os.fork(): assert os.wait()[1] == 0")
    assert result.stderr.count("Wrote profile.pprof") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give a program"),
        (["-m"], "give a program"),
        (["--bogus", "app.py"], "--bogus"),
        (["--rate", "0", "app.py"], "rate must be"),
        (["absent.py"], "cannot open absent.py: No such file"),
        (["-o", "absent/out", "app.py"], "cannot write absent/out: No such file"),
        (["-o", ".", "app.py"], "cannot write .: Is a directory"),
        (["-o", "app.py", "app.py"], "it is the script itself"),
    ],
)
def test_a_usage_error_exits_2_before_the_program_runs(words, cause):
    Path("app.py").write_text("print('ran')")
    result = ddprof_run(*words, status=2)
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert (result.stdout, list(Path().iterdir())) == ("", [Path("app.py")])


def summarise(*samples):
    summary = Summary()
    for stack, milliseconds, origin in samples:
        values = {"cpu-time": milliseconds * 10**6, "wall-time": milliseconds * 2 * 10**6}
        labels = {"origin task name": origin} if origin else {}
        summary.collect(Sample(tuple(map(Frame, stack)), values, labels))
    summary.export("summary.txt")
    return Path("summary.txt").read_text()


def test_the_summary_counts_a_recursion_once_and_adds_up_the_small_origins():
    text = summarise(("fgf", 64, None), *(("fg", 3, f"Task-{n}") for n in range(12)))
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert rows[2:4] == ["64.0 ms 64.0% 100.0 ms f", "36.0 ms 36.0% 100.0 ms g"]
    assert rows[-2:] == ["3.0 ms 8.3% 6.0 ms Task-9", "6.0 ms 16.7% 12.0 ms (2 more)"]


def test_names_cannot_drive_the_terminal():
    text = summarise((["größe\x1b[2J\x9b"], 1, "a\rb\u202e"))
    assert text.replace("\n", "").isprintable()
    assert r"größe\x1b[2J\x9b" in text
    assert r"a\rb\u202e" in text
