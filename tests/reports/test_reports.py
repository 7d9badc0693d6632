"""`report`, `diff` and the collectors: every format tells the same truth, and text stays text."""

import gzip
import os
import pty
import random
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from pages import MS, TIMES, profile_of, sample
from random_profiles import random_profile
from reporting import collapsed_stacks, section, speedscope_profiles
from support import TIMEOUT, clean_env

from ddprof_native import Frame, Profile, Sample, reports
from ddprof_native._commands import report_io
from ddprof_native._data.model import Header
from ddprof_native.reports._units import amount, title_of

FORMATS = ["text", "html", "speedscope", "collapsed", "pprof"]
MEMORY = {"alloc-space": "bytes", "heap-space": "bytes", "heap-live-samples": "count"}
STATES = ["running", "native", "gil-wait", "blocked", "awaiting"]

SHOP = profile_of(
    [
        sample("main second", 10, 30, tenant="acme"),
        sample("main first", 0, 10, tenant="globex"),
        sample("<unreadable>", 30, 34),
        sample("main select", 34, 100, "blocked"),
        sample("main fetch", 0, 300, "awaiting", tenant="acme"),
        sample("boot work", 0, 10, "gil-wait", thread="pool_0"),
        sample("boot work", 10, 90, "native", thread="pool_0", tenant="acme"),
    ]
)


@pytest.fixture
def shop(tmp_path):
    SHOP.save(tmp_path / "shop.pprof")
    return "shop.pprof"


def mixed_profile(seed):
    rng = random.Random(seed)
    samples = []
    for _ in range(200):
        stack = " ".join(rng.choices(["a", "b@2", "b@3", "json:c", "<GC>"], k=rng.randint(0, 4)))
        start = rng.randrange(1000)
        thread = rng.choice(["MainThread", "pool_0"])
        each = sample(rng.choice([stack] * 9 + ["<unreadable>"]), start, start + 7, thread=thread)
        each.labels["thread state"] = rng.choice(STATES)
        if rng.random() < 0.4:
            memory = {name: rng.randrange(1 << 24) for name in MEMORY}
            each = Sample(each.frames, memory, rng.choice([{}, {"thread name": thread}]))
        samples.append(each)
    return profile_of(samples, TIMES | MEMORY)


@pytest.mark.parametrize("sample_type", TIMES | MEMORY)
@pytest.mark.parametrize("seed", range(2))
def test_every_format_has_the_profiles_value_for_every_stack(seed, sample_type, command):
    mixed_profile(seed).save("in.pprof")

    def by_stack(profile):
        sums = Counter()
        for each in profile.samples:
            names = tuple(frame.name for frame in each.frames) or ("<no frame>",)
            sums[names] += each.values.get(sample_type, 0)
        return +sums

    def output(name, *more):
        return command("report", "in.pprof", "--type", sample_type, "--format", name, *more).out

    truth = by_stack(mixed_profile(seed))
    assert truth["<unreadable>",]
    assert collapsed_stacks(output("collapsed")) == truth
    weights = Counter()
    for _, samples in speedscope_profiles(output("speedscope")):
        for stack, weight in samples:
            weights[stack] += weight
    assert weights == truth
    output("pprof", "-o", "out.pprof")
    assert by_stack(Profile.load("out.pprof")) == truth
    total = f"Total {title_of(sample_type)}: {amount(truth.total(), (TIMES | MEMORY)[sample_type])}"
    assert total in output("text")
    assert total in command("diff", "in.pprof", "out.pprof", "--type", sample_type).out


@pytest.mark.parametrize("seed", range(12))
def test_any_valid_profile_gives_a_report_or_one_line(seed, command):
    rng = random.Random(seed)
    profile = random_profile(seed)
    keys = ["thread name", "thread id", "task name", "origin task name", "loop stall", "endpoint"]
    for each in profile.samples:
        each.values.update({name: rng.choice([0, 5, -3, 2**63 - 1]) for name in TIMES})
        each.labels.update({key: rng.choice([1, -1, "x"]) for key in rng.sample(keys, 4)})
        each.labels["thread state"] = rng.choice([*STATES, 7])
    profile._header = replace(profile._header, units=profile._header.units | TIMES)
    profile.save("in.pprof")
    for name in FORMATS:
        words = ("in.pprof", "in.pprof", "--format", name, "--type", "wall", "-o", "out")
        status, _, err = command("report", *words, status=None)
        assert status == 0 or (name, status, err.count("\n")) == ("speedscope", 2, 1)
    assert "(+0.0%)" in command("diff", "in.pprof", "in.pprof", "--fail-above", 0).out


@pytest.mark.parametrize("name", FORMATS)
def test_a_profile_with_no_samples_gives_a_report(name, command):
    profile_of([]).save("in.pprof")
    command("report", "in.pprof", "--format", name, "-o", "out")
    assert Path("out").stat().st_size or name == "collapsed"


def test_speedscope_has_each_thread_in_time_order_and_its_tasks_apart(shop, command):
    profiles = speedscope_profiles(
        command("report", shop, "--format=speedscope", "--type=wall").out
    )
    leaves = {name: [stack[-1] for stack, _ in samples] for name, samples in profiles}
    assert leaves == {
        "MainThread": ["first", "second", "<unreadable>", "select"],
        "pool_0": ["work", "work"],
        "MainThread (awaiting tasks)": ["fetch"],
    }


def test_merged_pprof_sums_equal_samples_but_keeps_the_timeline(shop, command):
    profile_of([Sample((Frame("f"),), {"cpu-time": 2}, {"a": "b"})]).save("plain.pprof")
    command("report", shop, "plain.pprof", shop, "plain.pprof", "-o", "out.pprof")
    merged = Profile.load("out.pprof")
    assert [each.values["cpu-time"] for each in merged.filter(function="f").samples] == [4]
    assert len(merged.samples) == 2 * len(SHOP.samples) + 1


NASTY = "</script><img src=x onerror=alert(1)>\x1b]0;x\x07\x9b2J\r\n;a 5\u202e\u2028"


@pytest.mark.parametrize("colour", [False, True])
def test_names_stay_text_in_every_format(colour, command, monkeypatch):
    monkeypatch.setattr(report_io, "wants_colour", lambda options: colour)
    frame = Frame(NASTY, NASTY, 1, module=NASTY)
    library = Frame(NASTY, f"/x/site-packages/{NASTY[2:]}")
    labels = dict.fromkeys(["task name", "origin task name", "trace endpoint", NASTY], NASTY)
    samples = [
        sample((frame, library, frame), 0, 9, thread=NASTY, loop_stall=1, **labels),
        sample((frame,), 0, 9, "gil-wait", thread=NASTY + "2", **labels),
        sample((frame,), 9, 19, NASTY, thread=NASTY, loop_stall=2),
    ]
    for each in samples:
        each.values[NASTY] = 1
    profile_of(samples, TIMES | {NASTY: NASTY}).save("in.pprof")
    profile_of([], TIMES | {NASTY: NASTY}).save("none.pprof")

    collapsed = command("report", "in.pprof", "--format", "collapsed").out
    speedscope = command("report", "in.pprof", "--format", "speedscope").out
    for text in (
        command("report", "in.pprof").out,
        command("report", "in.pprof", "--type", NASTY).out,
        command("diff", "none.pprof", "in.pprof").out,
        command("diff", "none.pprof", "in.pprof", "--type", NASTY, "--fail-above=1", status=1).err,
        command("report", "in.pprof", "--thread", "absent", status=2).err,
        command("report", NASTY, status=2).err,
        collapsed,
        speedscope,
    ):
        assert "<img src=x onerror=alert(1)>" in text
        plain = re.sub("\x1b\\[\\d+m", "", text) if colour else text
        assert plain.replace("\n", "").isprintable()
        assert "\n;a 5" not in plain
    assert [(len(stack), n) for stack, n in collapsed_stacks(collapsed).items()] == [(3, 9 * MS)]
    assert speedscope_profiles(speedscope) == [(NASTY, [((NASTY,) * 3, 9 * MS)])]
    command("report", "in.pprof", "-o", "out.pprof")
    assert Profile.load("out.pprof").samples == Profile.load("in.pprof").samples


@pytest.mark.parametrize(
    ("words", "milliseconds"),
    [
        ([], 490),
        (["--thread", "pool_*"], 90),
        (["--thread", "2", "--thread", "MainThread"], 490),
        (["--label", "tenant=acme"], 400),
        (["--label", "tenant = acme", "--label", "tenant=glob*"], 410),
        (["--label", "tenant=acme", "--label", "thread state=native"], 80),
        (["--function", "first", "--function", "se*"], 96),
        (["--skip-idle"], 114),
        (["--only-idle"], 376),
        (["--skip-idle", "--thread", "MainThread"], 34),
    ],
)
def test_filters(words, milliseconds, shop, command):
    out = command("report", "--type", "wall", shop, "--format", "collapsed", *words).out
    assert collapsed_stacks(out).total() == milliseconds * MS


def test_a_filter_leaves_nothing_of_the_rest_in_a_file(shop, command):
    command("report", shop, "--label", "tenant=globex", "-o", "out.pprof")
    command("report", shop, "--label", "tenant=globex", "-o", "out.json")
    for data in gzip.decompress(Path("out.pprof").read_bytes()), Path("out.json").read_bytes():
        assert b"first" in data
        assert not re.search(b"acme|pool_0|fetch", data)


def test_a_filter_for_the_waiter_still_shows_who_held_the_gil(shop, command):
    text = command("report", shop, "--thread", "pool_0").out
    assert "behind MainThread in first" in section(text, "GIL waits")[1]
    assert "The filters keep 70.2% of the profile's CPU time" in text


def test_module_names(command):
    profile_of([sample((Frame("Cart.total", module="shop.cart"),), 0, 1)]).save("in.pprof")
    words = ("--module-names", "--function", "shop.cart.*", "--format", "collapsed")
    assert command("report", "in.pprof", *words).out == "shop.cart.Cart.total 1000000\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["report", "absent"], "cannot read absent: No such file"),
        (["report", "shop.pprof", "empty"], "empty: empty"),
        (["report", "cut"], "cut: cut short"),
        (["report", "text"], "text: not a pprof profile"),
        (["report", "huge"], "huge: the file is over the limit of 512 MiB"),
        (["report", "folder"], "folder: the folder holds no profile"),
        (["report", "shop.pprof", "--type", "heap"], "'heap' among cpu-time, wall-time"),
        (["report", "shop.pprof", "--thread", "main"], "is one of MainThread, pool_0"),
        (["report", "shop.pprof", "--label", "tenent=a"], "none has the label `tenent`, only ten"),
        (["report", "heap", "--type", "heap", "--skip-idle"], "have no state"),
        (["report", "shop.pprof", "-o", "absent/out"], "cannot write absent/out: No such file"),
        (["report", "shop.pprof", "-o", "/dev/full"], "cannot write /dev/full: No space"),
        (["report", ".", "-o", "shop.pprof"], "it is one of the inputs"),
        (["diff", "shop.pprof", "cut"], "cut: cut short"),
        (["diff", "shop.pprof", "heap"], "heap: no sample type 'cpu-time'"),
        (["diff", "shop.pprof", "ticks"], "ticks: has 'cpu-time' in 'count'"),
        (["diff", "shop.pprof", "shop.pprof", "--function", "typo"], "no sample matches"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(words, cause, shop, command):
    before = Path(shop).read_bytes()
    Path("empty").touch()
    Path("cut").write_bytes(before[:-20])
    Path("text").write_text("main;work 12\n")
    Path("folder").mkdir()
    with open("huge", "wb") as sparse:
        sparse.truncate((512 << 20) + 1)
    profile_of([], MEMORY).save("heap")
    profile_of([], {"cpu-time": "count"}).save("ticks")
    _, out, err = command(*words, status=2)
    assert re.fullmatch(rf"ddprof-native: .*{re.escape(cause)}.*\n", err)
    assert (out, Path(shop).read_bytes()) == ("", before)


def on_a_terminal(*words, env=None):
    """The command's status, and what a terminal gets from its stdout and stderr."""
    ours, its = pty.openpty()
    command = [sys.executable, "-m", "ddprof_native", *map(str, words)]
    variables = clean_env(**{"TERM": "xterm", "NO_COLOR": ""} | (env or {}))
    with subprocess.Popen(command, stdout=its, stderr=its, env=variables) as child:
        os.close(its)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:  # until EIO, at the child's exit
                shown += terminal.read(4096)
        return child.wait(TIMEOUT), shown.decode()


def test_colour_is_only_for_a_terminal_that_wants_it(shop, command):
    assert "\x1b[1mProfile of" in on_a_terminal("report", shop)[1]
    assert re.fullmatch(
        "[^\x1b]*Threads[^\x1b]*", on_a_terminal("report", shop, env={"NO_COLOR": 1})[1]
    )
    assert "\x1b" not in command("report", shop).out
    status, shown = on_a_terminal("report", shop, "--format", "pprof")
    assert (status, "name a file with -o" in shown) == (2, True)


def test_it_reads_a_pipe_and_ends_quietly_when_its_reader_has_gone(shop, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as broken:
        result = subprocess.run(
            [sys.executable, "-m", "ddprof_native", "report", "-"],
            input=(tmp_path / shop).read_bytes(),
            stdout=broken,
            stderr=subprocess.PIPE,
            timeout=TIMEOUT,
        )
    assert (
        result.returncode,
        re.sub(rb"ddprof-native: (reading,|adding).*\n", b"", result.stderr),
    ) == (0, b"")


def test_long_work_shows_its_progress(shop, command, monkeypatch):
    class SlowClock:
        now = 0

        def monotonic(self):
            self.now += 60
            return self.now

    monkeypatch.setattr(report_io, "time", SlowClock())
    assert command("report", shop, shop).err.splitlines() == [
        "ddprof-native: reading, 50%",
        "ddprof-native: reading, 100%",
        "ddprof-native: adding up 14 samples",
    ]


def version(path, folder, first_line, **milliseconds):
    main = Frame("main", f"{folder}/app.py", first_line, first_line=first_line)
    stacks = {name: (main, replace(main, name=name)) for name in milliseconds}
    samples = [sample(stacks[name], 0, ms, endpoint=name) for name, ms in milliseconds.items()]
    profile_of(samples).save(path)


def test_diff_matches_functions_that_have_moved(command):
    version("base", "/ci/1", 10, same=50, slower=30, gone=20)
    version("new", "/ci/2", 14, same=50, slower=70, added=5)
    text = command("diff", "base", "new").out
    assert text.startswith("Total CPU time: 100.0 ms -> 125.0 ms (+25.0%)\n")
    assert section(text, "Largest changes in self")[1:] == [
        "30.0 ms 70.0 ms +40.0 ms +133.3% slower 2/app.py:14",
        "20.0 ms 0 -20.0 ms -100.0% gone 1/app.py:10",
        "0 5.0 ms +5.0 ms new added 2/app.py:14",
    ]
    assert "100.0 ms 125.0 ms +25.0 ms +25.0% main 2/app.py:14" in section(
        text, "Largest changes in total"
    )
    assert section(text, "Largest changes by endpoint")[1].endswith("+133.3% slower")


@pytest.mark.parametrize(
    ("base", "new", "limit", "status"),
    [
        (1000, 1101, "10.1", 0),
        (1000, 1102, "10.1", 1),
        (1000, 1102, " 10.1 % ", 1),
        (1000, 500, "0", 0),
        (1000, 950, "-10", 1),
        (0, 0, "0", 0),
        (0, 1, "1000", 1),
        (1, 1, "nan", 2),
    ],
)
@pytest.mark.parametrize("output", ["out.txt", "out.html"])
def test_fail_above_judges_the_total_after_writing(base, new, limit, status, output, command):
    version("base", "/", 1, work=base)
    version("new", "/", 1, work=new)
    result = command("diff", "base", "new", f"--fail-above={limit}", "-o", output, status=status)
    assert ("above the limit" in result.err) == (status == 1)
    if status != 2:
        assert ("<script" in Path(output).read_text()) == output.endswith("html")


@pytest.mark.parametrize("name", sorted(set(reports.__all__) - {"HtmlReport", "PprofReport"}))
def test_a_report_fed_one_sample_at_a_time_is_the_same(name, tmp_path):
    readable = profile_of(s for s in SHOP.samples if s.frames[0].name != "<unreadable>")
    whole, singly = (getattr(reports, name)("wall-time") for _ in range(2))
    readable.replay(whole)
    for each in readable.samples:
        singly.collect(each)
    whole.export(tmp_path / "whole")
    singly.export(tmp_path / "singly")
    assert (tmp_path / "whole").read_text() == (tmp_path / "singly").read_text() != ""


def test_a_users_subclass_sees_each_sample_and_failures_are_still_counted():
    class OnlyAcme(reports.TextReport):
        def collect(self, sample):
            if sample.labels.get("tenant") == "acme":
                super().collect(sample)

    SHOP.replay(report := OnlyAcme())
    assert "Total CPU time: 100.0 ms\n" in str(report)
    assert "Unreadable: 1 of 4 samples" in str(report)


def test_replays_add_up_and_an_absent_type_leaves_the_old_file(tmp_path):
    report = reports.PprofReport()
    SHOP.replay(report)
    SHOP.replay(report, skip_idle=True)
    report.collect_failed_sample()
    report.export(path := tmp_path / "out")
    assert Profile.load(path).total("wall-time") == (490 + 114) * MS

    Profile(Header(units=MEMORY), []).replay(wrong := reports.CollapsedReport("cpu-time"))
    with pytest.raises(ValueError, match="no sample type 'cpu-time'"):
        wrong.export(path)
    assert Profile.load(path).total("wall-time") == (490 + 114) * MS


@pytest.mark.parametrize("name", reports.__all__)
def test_a_collector_that_got_no_sample_still_exports(name, tmp_path):
    getattr(reports, name)("wall-time").export(tmp_path / "out")
    assert (tmp_path / "out").stat().st_size or name == "CollapsedReport"
