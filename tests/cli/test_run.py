"""`ddprof-native run`, held against python itself."""

import os
import re
import shutil
import signal
import sys
import zipapp
from pathlib import Path

import pytest
from support import ROOT, function_names, program, run, run_python

import ddprof_native
from ddprof_native import Profile

SHOW_SURROUNDINGS = """
import sys
print(sys.argv, sys.path, __name__, sys.modules["__main__"].__dict__ is globals())
print(sorted(globals()), globals().get("__file__"), __spec__ and __spec__.name)
print(type(__loader__), type(__builtins__), sys.stdin.read())
print(sys.orig_argv[1:], sys.flags, sys.warnoptions, sys._xoptions, sys.stdout.write_through)
import os, signal, threading, traceback
print([(frame.name, frame.lineno) for frame in traceback.extract_stack()], threading.active_count())
print([signal.getsignal(n) for n in (2, 13, 15)], signal.pthread_sigmask(0, []))
print(sorted(item for item in os.environ.items() if "UNDER_RUN" not in item[0]))
"""
SUMMARY = re.compile(r"\n(Profile of |Hottest functions|No CPU time).*", re.DOTALL)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ddprof_run(*words, **options):
    return run_python("-m", "ddprof_native", "run", *words, **options)


def assert_same_as_python(*words, flags=(), way_in=("-m", "ddprof_native"), **options):
    options = {"input": "typed", "status": None} | options
    plain = run_python(*flags, *words, **options)
    ours = run_python(*(flags if way_in[0] == "-m" else ()), *way_in, "run", *words, **options)
    assert SUMMARY.search(ours.stderr), ours.stderr
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert SUMMARY.sub("", ours.stderr) == plain.stderr
    return plain


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["./link.py"], marks=pytest.mark.interpreter),
        ["--", "shop"],
        ["shop.pyz"],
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
    assert assert_same_as_python(*words, "-o", "x", "--", "--rate", "-h").returncode == 0


@pytest.mark.parametrize(
    ("flags", "way_in"),
    [
        (["-u", "-Werror", "-X", "faulthandler"], ["-m", "ddprof_native"]),
        (["-P"], ["-Pm", "ddprof_native"]),
        (["-O"], ["-Omddprof_native"]),
    ],
)
def test_pythons_flags_and_the_c_locale_reach_the_program(flags, way_in):
    env = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
    plain = assert_same_as_python("-", flags=flags, way_in=way_in, input=SHOW_SURROUNDINGS, env=env)
    assert "utf8_mode=1" in plain.stdout


@pytest.mark.interpreter
def test_the_programs_own_modules_may_have_the_names_of_standard_ones():
    Path("shop").mkdir()
    for name in ("argparse", "gzip", "shlex"):
        Path(f"shop/{name}.py").write_text("print('theirs:', __name__)")
    Path("shop/app.py").write_text("import argparse, gzip, shlex, sys; print(*sys.modules)")
    result = ddprof_run("shop/app.py")
    assert "Wrote" in result.stderr
    plain, ours = run_python("shop/app.py").stdout.split(), result.stdout.split()
    assert ours[:6] == plain[:6]
    extra = {name for name in set(ours) - set(plain) if not name.startswith("ddprof_native")}
    assert extra <= set(sys.builtin_module_names)


def test_it_works_where_python_reads_no_startup_file_of_ours():
    run_python("-m", "venv", "--without-pip", "bare")
    Path("theirs").mkdir()
    Path("theirs/sitecustomize.py").write_text("print('their sitecustomize')")
    Path("child.py").write_text(program("burn_until_sampled()"))
    Path("app.py").write_text("import os, sys; print(sys.path); os.system(sys.argv[1])")
    home = Path(ddprof_native.__file__).parent.parent
    options = {"env": {"PYTHONPATH": os.pathsep.join([str(home), "theirs"])}}
    words = ("app.py", "bare/bin/python child.py")
    plain = run("bare/bin/python", *words, **options)
    ours = run("bare/bin/python", "-u", "-m", "ddprof_native", "run", *words, **options)
    assert sorted(ours.stdout.splitlines()[1:]) == sorted(plain.stdout.splitlines())
    assert "burn" in function_names(Profile.load(*Path().glob("profile.*.pprof")))

    # A child whose path has only our start-up folder finds the package from there.
    words = ("-o", "alone.pprof", "app.py", "PYTHONPATH=${PYTHONPATH%%:*} bare/bin/python child.py")
    run("bare/bin/python", "-m", "ddprof_native", "run", *words, **options)
    assert "burn" in function_names(Profile.load(*Path().glob("alone.*.pprof")))


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import os\nprint('lost in the buffer')\nos._exit(259)", 3),
        ("raise SystemExit('goodbye')", 1),
        ("def fail(): raise OSError(2, 'no')\nfail()", 1),
        ("def broken(:", 1),
        (
            "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)",
            -signal.SIGINT,
        ),
    ],
    ids=["os._exit", "message", "exception", "syntax", "ctrl-c"],
)
def test_the_program_ends_as_it_would_under_python(source, status):
    Path("app.py").write_text(source)
    assert assert_same_as_python("app.py", env={"PYTHONUNBUFFERED": ""}).returncode == status
    assert Profile.load("profile.pprof").samples


def test_os_exit_is_still_a_plain_function_to_the_program():
    source = """if True:
        import os, pickle
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        for bad in ("1", 2**40):
            try:
                os._exit(bad)
            except (TypeError, OverflowError) as error:
                print(error)
        type("Holder", (), {"leave": os._exit})().leave(status=5)
    """
    assert assert_same_as_python("-c", source, flags=["-u"]).returncode == 5


@pytest.mark.interpreter
def test_the_profile_covers_late_threads_and_exit_handlers_and_none_of_our_frames():
    source = """
        import atexit, os, threading
        def late_thread():
            threading.main_thread().join()
            burn_until_sampled()
        def exit_handler():
            burn_until_sampled()
        threading.Thread(target=late_thread).start()
        atexit.register(exit_handler)
        os.chdir("/")
        burn_until_sampled()
    """
    result = ddprof_run("-o", "out.pprof", "-c", program(source))
    profile = Profile.load("out.pprof")
    assert {"late_thread", "exit_handler"} <= function_names(profile)
    roots = {sample.frames[0].name for sample in profile.filter(function="burn").samples}
    assert roots == {"<module>", "exit_handler", "Thread._bootstrap"}
    assert not {f.name for s in profile.samples for f in s.frames if "/ddprof_native/" in f.file}
    assert result.stdout == ""
    assert len({sample.labels.get("thread id") for sample in profile.samples} - {None}) == 2
    last_line = result.stderr.splitlines()[-1]
    assert last_line == "  ddprof-native report out.pprof --format html -o out.html"


def test_the_example_shows_the_pools_cpu_by_origin_task():
    command = Path(sys.executable).with_name("ddprof-native")
    stderr = run(command, "run", ROOT / "examples/service.py", "0.5").stderr
    table = re.search(r"Pool \w+ by origin task.*?\n\n", stderr, re.DOTALL)[0]
    origins = re.findall(r"GET /\w+", table)
    assert sorted(origins) == ["GET /invoice", "GET /login", "GET /search", "GET /stock"]
    assert origins[-1] == "GET /stock"


def test_the_environment_starts_nothing_in_the_program_or_its_children(ddprof_agent):
    source = "import ddprof_native.auto, subprocess, sys; subprocess.run([sys.executable, '-c0'])"
    env = {"DDPROF_NATIVE_ENABLED": "1", "DD_TRACE_AGENT_URL": ddprof_agent.url}
    ddprof_run("-c", source, env=env)
    assert not ddprof_agent.uploads


def test_the_switch_does_not_turn_run_off():
    ddprof_run("-c", program("burn_until_sampled()"), env={"DDPROF_NATIVE_ENABLED": "0"})
    assert "burn" in function_names(Profile.load("profile.pprof"))


def test_a_pipe_gets_one_profile_at_the_end_and_nothing_is_left_behind(tmp_path):
    Path("app.py").write_text(program("burn_until_sampled()"))
    command = '"$0" -m ddprof_native run -o /dev/stdout app.py | cat > piped'
    run("sh", "-c", command, sys.executable, env={"TMPDIR": tmp_path})
    assert "burn" in function_names(Profile.load("piped"))
    assert sorted(os.listdir()) == ["app.py", "piped"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give a program"),
        (["-m"], "give a program"),
        (["--bogus", "app.py"], "--bogus"),
        (["--rate", "0", "app.py"], "rate must be"),
        (["absent.py"], "cannot open absent.py: No such file"),
        (["python3", "app.py"], "leave out `python3`"),
        (["sh", "app.py"], f"give its path, {shutil.which('sh')}, or -m"),
        (["-o", "absent/out", "app.py"], "cannot write absent/out: No such file"),
        (["-o", ".", "app.py"], "cannot write .: Is a directory"),
        (["-o", "app.py", "app.py"], "it is the script itself"),
    ],
)
def test_a_usage_error_exits_2_before_the_program_runs(words, cause):
    Path("app.py").write_text("print('ran')")
    Path("profile.pprof").write_text("earlier")
    result = ddprof_run(*words, status=2)
    assert Path("profile.pprof").read_text() == "earlier"
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert (result.stdout, sorted(os.listdir())) == ("", ["app.py", "profile.pprof"])
