"""The options and the marker, through real pytest runs."""

import random
import re
from xml.etree import ElementTree

import pytest
from pages import profile_of, sample
from support import function_names, program, run_python

from ddprof_native import Profile
from ddprof_native._pytest.limits import Limits
from ddprof_native._pytest.results import file_name

LIMITED = """
    import asyncio, threading, unittest
    import pytest
    limit = pytest.mark.ddprof_limit

    def cheap(): burn(0.01)
    def expensive(): burn(0.2)
    def nap(): time.sleep(0.3)

    @pytest.fixture
    def costly():
        burn(0.25)
        yield
        burn(0.25)

    @pytest.fixture
    def marking(request):
        request.applymarker(limit(cpu="5 MS"))

    def test_marked_by_a_fixture(marking):
        burn()

    @limit(cpu="100ms")
    def test_over_cpu():
        cheap()
        expensive()

    @limit(cpu="200ms", loop_stall="10ms")
    def test_fixtures_and_sleep_are_free(costly):
        nap()

    @limit(cpu=0.1)
    def test_over_on_a_thread():
        thread = threading.Thread(target=expensive)
        thread.start()
        thread.join()

    @pytest.mark.asyncio
    @limit(loop_stall="20ms")
    async def test_blocks():
        async def handler():
            nap()
        await asyncio.create_task(handler(), name="GET /\\x1b[2J")

    @pytest.mark.asyncio
    @limit(loop_stall="1s")
    async def test_offloads():
        await asyncio.to_thread(time.sleep, 1.1)

    def hoard(count): return [bytes(10_000) for _ in range(count)]

    @limit(alloc="10MB")
    def test_allocates_a_little_less():
        hoard(850)

    @limit(alloc="10MiB", cpu="1min")
    def test_allocates_a_little_more():
        for _ in range(12):
            hoard(100)

    @limit(cpu="1ms")
    def test_fails_by_itself():
        burn()
        assert 1 == 2

    @limit(cpu="1ms")
    class TestClass(unittest.TestCase):
        def test_inherits(self): burn()
        @limit(cpu="1min")
        def test_overrides(self): burn()
        @limit(cpu=None)
        def test_lifts(self): burn()

    @pytest.mark.parametrize("_", [
        pytest.param(0, marks=limit(), id="empty"),
        pytest.param(0, marks=limit("1s"), id="positional"),
        pytest.param(0, marks=limit(wall="1s"), id="unknown"),
        pytest.param(0, marks=limit(cpu="10MB"), id="unit"),
    ])
    def test_bad(_):
        pass
"""

PLAIN = """
    import os, pytest
    def small(): burn_until_sampled(0.02)
    def large(): burn_until_sampled(0.2)
    def test_small(): small()
    def test_large(monkeypatch):
        monkeypatch.chdir("/")
        monkeypatch.delattr(os, "replace")
        large()
    @pytest.mark.parametrize("text", ["a/b", "a b"])
    def test_failing(text):
        small()
        assert not text
    @pytest.mark.skip
    def test_skipped(): pass
"""


def run_pytest(folder, source, *arguments, status=1, cwd=None):
    (folder / "test_theirs.py").write_text(program(source))
    strict = ("--strict-markers", "-Werror", "-oasyncio_default_fixture_loop_scope=function")
    return run_python(
        "-m", "pytest", "-pno:anyio", *strict, *arguments, cwd=cwd or folder, status=status
    )


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """Each test's failure as JUnit has it, or None, from one run with two xdist workers."""
    folder = tmp_path_factory.mktemp("limits")
    run_pytest(folder, LIMITED, "-n2", "--junitxml=junit.xml")
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {case.get("name"): next((part.text for part in case), None) for case in cases}


def functions(failure):
    return re.findall(r":\d+ in (\S+)", failure)


def test_tests_within_their_limits_pass(failures):
    assert {name for name, failure in failures.items() if failure is None} == {
        "test_fixtures_and_sleep_are_free",
        "test_offloads",
        "test_allocates_a_little_less",
        "test_overrides",
        "test_lifts",
    }


def test_too_much_cpu_shows_the_responsible_stack_and_none_of_pytests(failures):
    failure = failures["test_over_cpu"]
    used = re.match(r"ddprof_limit: used (\S+) ms of CPU, over the limit of 100.0 ms\n", failure)
    assert float(used[1]) >= 209
    assert functions(failure) == ["test_over_cpu", "expensive", "burn"]
    assert "hidden" not in failure
    assert re.search(r"ms  test_theirs.py:\d+ in test_over_cpu\n +expensive\(\)\n", failure)
    assert functions(failures["test_over_on_a_thread"])[:2] == ["expensive", "burn"]


def test_a_stall_names_its_task_and_the_blocking_line(failures):
    failure = failures["test_blocks"]
    assert re.match(r"ddprof_limit: blocked the event loop for .* limit of 20.0 ms\n", failure)
    assert r"In task GET /\x1b[2J (blocked " in failure
    assert functions(failure)[:3] == ["test_blocks", "test_blocks.<locals>.handler", "nap"]
    assert "time.sleep(0.3)" in failure


def test_allocations_count_though_they_were_freed(failures):
    failure = failures["test_allocates_a_little_more"]
    total = re.match(
        r"ddprof_limit: allocated about (\S+) MiB, over the limit of 10.0 MiB", failure
    )
    assert float(total[1]) == pytest.approx(1200 * 10_033 / 2**20, rel=0.1)
    assert functions(failure)[:2] == ["test_allocates_a_little_more", "hoard"]


def test_a_limit_may_come_from_a_class_or_a_fixture(failures):
    assert "over the limit of 1.0 ms" in failures["test_inherits"]
    assert "over the limit of 5.0 ms" in failures["test_marked_by_a_fixture"]


def test_a_limit_does_not_hide_the_tests_own_failure(failures):
    assert "assert 1 == 2" in failures["test_fails_by_itself"]
    assert "over the limit" not in failures["test_fails_by_itself"]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("empty", "give keywords"),
        ("positional", "give keywords"),
        ("unknown", "unexpected keyword 'wall'"),
        ("unit", "cpu must be a duration"),
    ],
)
def test_a_bad_marker_fails_its_test_in_one_line(failures, case, cause):
    [line] = failures[f"test_bad[{case}]"].splitlines()
    assert line.startswith(f"ddprof_limit: {cause}")


def check_results(output, folder):
    rows = re.findall(r"^ +[\d.]+ ms .*::(test_\w+).*?(?:  \((\w+)\))?$", output, re.MULTILINE)
    assert (len(rows), rows[0]) == (4, ("test_large", "burn"))
    assert "2 failed, 2 passed, 1 skipped" in output
    assert "test_theirs-test_large.pprof --format html" in output
    jobs = [function_names(Profile.load(path)) & {"small", "large"} for path in folder.iterdir()]
    assert sorted(map(sorted, jobs)) == [["large"], ["small"], ["small"], ["small"]]


def test_the_options_list_the_costliest_and_keep_a_profile_for_each_under_xdist(tmp_path):
    result = run_pytest(tmp_path, PLAIN, "-n2", "--ddprof", "--ddprof-dir", "a/b")
    check_results(result.stdout, tmp_path / "a/b")


def test_the_ini_keys_do_the_same_and_the_options_beat_them(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nddprof = true\nddprof_dir = kept")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    check_results(run_pytest(tmp_path, PLAIN, "..", cwd=elsewhere).stdout, tmp_path / "kept")
    undone = run_pytest(tmp_path, PLAIN, "-ksmall", "--no-ddprof", "--ddprof-dir=", status=0)
    assert "ddprof-native =" not in undone.stdout


def test_a_folder_that_cannot_be_made_is_a_usage_error(tmp_path):
    result = run_pytest(tmp_path, PLAIN, "--ddprof-dir=test_theirs.py/x", status=4)
    assert re.search("cannot keep profiles in .*: Not a directory", result.stderr)


def test_file_names_are_safe_and_distinct_whatever_the_parameters():
    pick = random.Random(1).choices
    alphabet = ["a", "/", ".", "..", "_", " ", "::", "-", "\0", "\n", "é" * 100, "\udcff"]
    tests = {f"t/test_a.py::test_b[{''.join(pick(alphabet, k=4))}]" for _ in range(2000)}
    names = set(map(file_name, tests))
    assert len(names) == len(tests)
    assert all(re.fullmatch(r"\w[\w.-]+", name) and len(name.encode()) < 255 for name in names)


def test_a_stall_that_lost_its_task_is_not_blamed_on_a_callback():
    profile = profile_of([sample("main charge", 0, 200, loop_stall=1, overflow="identity")])
    [violation] = Limits(loop_stall=0.1).violations(profile)
    assert "In a task or a callback (running 100.0%)" in violation


def test_a_stall_limit_is_in_doubt_where_labels_were_lost():
    lossy = profile_of([sample("main", 0, 200, overflow="labels")], comments=("lost_labels=1",))
    assert Limits(loop_stall=0.1).doubts(lossy)
    assert not Limits(cpu=1).doubts(lossy)
    assert not Limits(loop_stall=0.1).doubts(profile_of([sample("main", 0, 200)]))
