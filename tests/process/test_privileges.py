"""An application gives up privileges, enters a namespace or limits itself, as it would alone."""

import os
import sys

import pytest
from processes import jobs_by_process, switched_on, with_jobs
from support import IS_MUSL, IS_SANITIZED, WITH_HELPERS, run_python

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
# docs/limits.md has this one. Our threads catch up at their next check, so at times it passes.
fails_on_musl = pytest.mark.xfail(
    IS_MUSL, reason="musl lets no thread prepare for a change of user that C code makes"
)

CAPABILITIES = """
import ctypes, glob, re
libc = ctypes.CDLL(None)
SETGID, SETUID, KEEP = 1 << 6, 1 << 7, 8
def keep_only(mask):
    header, data = (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)(mask, mask)
    assert libc.capset(header, data) == 0
def of_each_thread():
    texts = [open(path).read() for path in glob.glob("/proc/self/task/*/status")]
    return [tuple(re.findall("^(?:Cap(?:Inh|Prm|Eff)|Uid|Gid):.*", text, re.M)) for text in texts]
def refused(function, *arguments):
    try:
        function(*arguments)
    except PermissionError:
        return True
"""


@pytest.fixture
def run(ddprof_agent, tmp_path):
    def run(source, **settings):
        """With all four of our threads, which must go on working afterwards."""
        env = switched_on(
            ddprof_agent.url, output_prefix=tmp_path / "out", export="datadog,file", **settings
        )
        run_python("-c", with_jobs(f"{CAPABILITIES}before()\n{source}\nafter()"), env=env)
        assert list(jobs_by_process(ddprof_agent).values()) == [{"before", "after"}]

    return run


@needs_root
@pytest.mark.interpreter
@pytest.mark.parametrize("caller", ["os", pytest.param("libc", marks=fails_on_musl)])
def test_keeping_one_capability_across_a_change_of_user(caller, run):
    run(f"""
libc.prctl(KEEP, 1, 0, 0, 0)
assert not {caller}.setuid(65534)
keep_only(SETGID)
assert not {caller}.setgid(65534)
assert len(set(of_each_thread())) == 1""")


@needs_root
@fails_on_musl
def test_a_change_that_c_code_makes(run):
    run("""
from support import wait_until
keep_only(SETUID)
assert libc.setgid(9) == -1
assert libc.setuid(9) == 0
wait_until(lambda: len(set(of_each_thread())) == 1)""")


@needs_root
@pytest.mark.parametrize(
    "call",
    [
        *(
            f"os.set{kind}{who}, {'9, ' * n}"
            for who in ("uid", "gid")
            for kind, n in {"": 1, "e": 1, "re": 2, "res": 3}.items()
        ),
        "os.setgroups, []",
        "os.initgroups, 'nobody', 9",
    ],
)
def test_a_change_is_refused_straight_after_dropping_every_capability(call, run):
    run(f"keep_only(0); assert refused({call})")


@needs_root
def test_our_threads_give_up_what_the_application_gives_up(run):
    run("""
from support import wait_until
for mask in SETGID | SETUID, 0:
    keep_only(mask)
    wait_until(lambda: len(set(of_each_thread())) == 1)
    assert len(of_each_thread()) == 5""")


@needs_root
def test_changes_that_c_code_makes_on_another_thread(run):
    """The main thread then changes at about the same time as ours, and in no fixed order."""
    run("""
import threading
def change():
    for _ in range(500):
        assert libc.seteuid(9) == libc.seteuid(0) == 0
thread = threading.Thread(target=change)
thread.start()
thread.join()""")


@needs_root
@pytest.mark.parametrize("call", ["capget", "capset"])
def test_a_sandbox_that_is_entered_later_may_kill_for_our_calls(call, tmp_path):
    """At 2 Hz, so that our threads are asleep when it is entered."""
    source = f"""{CAPABILITIES}
import seccomp
from ddprof_native import Profiler
with Profiler(output_prefix="out", rate=2) as profiler:
    while not profiler.stats()["ticks"]:
        time.sleep(0.01)
    time.sleep(0.05)
    keep_only(SETUID)
    seccomp.refuse("kill", ["{call}"], every_thread=True)
    before()
"""
    run_python("-c", with_jobs(source), env=WITH_HELPERS, cwd=tmp_path)


@pytest.mark.interpreter
@pytest.mark.skipif(sys.version_info < (3, 12), reason="os.unshare is new in 3.12")
@pytest.mark.parametrize("flag", ["CLONE_NEWUSER", "CLONE_NEWPID", "CLONE_NEWNET"])
def test_a_new_namespace(flag, run):
    """The first needs a single thread, the second allows no new one, and the third has no Agent."""
    source = f"import os; os.unshare(os.{flag})"
    if run_python("-c", source, status=None).returncode:
        pytest.skip("needs namespaces")
    run(source, code_provenance=False)


ADDRESS_SPACE = """
    import resource, threading
    def reserved():
        return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() >> 20
    import ddprof_native._native
    loaded = reserved()
    profiler = ddprof_native.Profiler(output_prefix="out", upload_interval="20ms", memory={memory})
    profiler.start()
    for _ in range(2):
        goal = profiler.stats()["uploads_ok"] + 3
        while profiler.stats()["uploads_ok"] < goal:
            blocks = [bytes(1000) for _ in range(1000)]
        os.waitpid(os.fork() or os._exit(0), 0)  # our threads start again
    print(reserved() - loaded)
    resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))
    bytearray(128 << 20)
"""


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer reserves terabytes")
@pytest.mark.parametrize("memory", [False, True])
def test_writing_files_reserves_little_address_space(memory, tmp_path):
    source = ADDRESS_SPACE.format(memory=memory)
    if not getattr(sys, "_is_gil_enabled", lambda: True)():  # that build reserves a GiB itself
        source = source.partition("    resource.setrlimit")[0]
    grown = run_python("-c", with_jobs(source), env=WITH_HELPERS, cwd=tmp_path).stdout
    assert int(grown) < 32  # one of glibc's arenas is 64 MiB


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer reserves terabytes")
def test_a_deep_stack_that_there_was_no_room_to_copy_is_read_once_there_is():
    source = """
        import resource, threading
        from ddprof_native import record
        sys.setrecursionlimit(9999)
        go, is_deep, done = (threading.Event() for _ in range(3))
        def descend(depth):
            return descend(depth - 1) if depth else (is_deep.set(), done.wait())
        threading.Thread(target=lambda: (go.wait(), descend(3000))).start()
        with record() as recording:
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + (3 << 20), -1))
            go.set()
            is_deep.wait()
            before()
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            before()
        done.set()
        assert recording.profile.filter(function="descend").filter(function="Event.wait").samples
    """
    run_python("-c", with_jobs(source), env=WITH_HELPERS)
