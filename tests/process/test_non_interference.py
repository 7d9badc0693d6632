"""Signals, limits, the environment and the disk stay as the application set them."""

import os
import signal
import ssl
import sys
import tempfile

import pytest
from processes import jobs_by_process, switched_on, with_jobs
from support import IS_SANITIZED, ROOT, dead_agent, messages, run, run_python

from ddprof_native import Profile
from ddprof_native._pytest.fake_agent import LoopbackAgent

CHURN = """
import asyncio, threading
async def churn():
    for _ in range(30):
        await asyncio.gather(*(asyncio.sleep(0) for _ in range(50)))
"""


@pytest.fixture
def profiled(ddprof_agent):
    def profiled(source, status=0, url=ddprof_agent.url, **settings):
        return run_python("-c", with_jobs(source), env=switched_on(url, **settings), status=status)

    return profiled


@pytest.mark.parametrize(
    ("handler", "status", "report"),
    [
        pytest.param(
            "faulthandler.enable()",
            -signal.SIGSEGV,
            "Fatal Python error: Segmentation fault",
            marks=pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer takes the signal"),
        ),
        ("libc.signal(signal.SIGSEGV, libc._exit)", signal.SIGSEGV, ""),
    ],
)
def test_only_a_real_fault_reaches_the_applications_handler(handler, status, report, profiled):
    source = f"""{CHURN}
import ctypes, faulthandler, resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
libc = ctypes.CDLL(None)
for toggle in [faulthandler.enable, faulthandler.disable] * 3 + [lambda: {handler}]:
    toggle()
    asyncio.run(churn())
print("alive", flush=True)
ctypes.string_at(8)
"""
    result = profiled(source, status)
    assert (result.stdout, result.stderr.partition("\n")[0]) == ("alive\n", report)


@pytest.mark.slow
@pytest.mark.interpreter
def test_many_threads_in_deep_calls_and_generators_with_an_eager_collector(profiled):
    result = profiled("""
        import gc, threading
        gc.set_threshold(10, 2, 2)
        sys.setswitchinterval(1e-4)
        def descend(depth):
            cycle = [depth]
            cycle.append(cycle)
            yield from descend(depth - 1) if depth else range(3)
        def work():
            for depth in range(150):
                sum(descend(depth))
        for _ in range(64):
            threading.Thread(target=work).start()
    """)
    assert result.stderr == ""


def test_no_call_is_interrupted_and_our_threads_take_no_signal(profiled):
    profiled(
        """
        import ctypes, signal
        assert ctypes.CDLL(None).poll(None, 0, 300) == 0
        os.waitpid(os.fork() or os._exit(0), 0)  # our threads start again
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])
            os.kill(os.getpid(), number)
            time.sleep(0.001)
            assert signal.sigwait([number]) == number
        """,
        upload_interval="20ms",
    )


def test_switching_on_changes_no_mask_descriptor_or_variable_and_only_two_handlers(
    ddprof_agent,
):
    source = """
        import os, threading
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        public = (1 << 31) - 1  # the C library takes two above these for any second thread
        print([int(status[key], 16) & public for key in ("SigBlk", "SigIgn")])
        print(int(status["SigCgt"], 16) & public & ~(1 << 14) & ~(1 << 22))  # SIGTERM, SIGURG
        print(os.listdir("/proc/self/fd"), sorted(os.environ), threading.active_count(), sys.path)
    """
    env = switched_on(ddprof_agent.url, rate=1)
    on, off = (
        run_python("-c", with_jobs(source), env=env | {"DDPROF_NATIVE_ENABLED": switch})
        for switch in (1, 0)
    )
    assert (on.stdout, on.stderr) == (off.stdout, "")


@pytest.mark.skipif(IS_SANITIZED, reason="its reports need the sampler to share descriptors")
def test_the_sampler_neither_takes_a_descriptors_number_nor_keeps_one_open(profiled):
    source = """
        import ctypes
        from ddprof_native import Profiler
        from support import wait_until
        if ctypes.CDLL(None).syscall(436, 999, 999, 0) != 0:
            sys.exit(print("no close_range"))
        reader, writer = os.pipe()
        profiler = Profiler(rate=10000)
        profiler.start()
        wait_until(lambda: profiler.stats()["ticks"])
        os.close(writer)
        assert os.read(reader, 1) == b""
        for _ in range(3000):
            time.sleep(1e-4)
            os.close(0)
            assert os.open(os.devnull, os.O_RDONLY) == 0
    """
    if profiled(source).stdout:
        pytest.skip("this kernel cannot give a thread its own descriptors")


@pytest.mark.slow
def test_an_upload_does_not_take_a_file_that_comes_and_goes_for_its_own(profiled):
    source = """
        import threading
        from ddprof_native import Profiler
        def upload():
            for _ in range(1000):
                profiler.flush()
        before = os.listdir("/proc/self/fd")
        with Profiler(rate=1) as profiler:
            (thread := threading.Thread(target=upload)).start()
            while thread.is_alive():
                os.close(os.open(os.devnull, os.O_RDONLY))
        assert os.listdir("/proc/self/fd") == before
    """
    with dead_agent() as url:
        profiled(source, url=url)


def test_no_message_goes_to_a_file_that_took_the_number_of_stderr(profiled, tmp_path):
    with dead_agent() as url:
        profiled(f"os.close(2); assert os.open('{tmp_path}/data', os.O_CREAT | 1) == 2", url=url)
    assert (tmp_path / "data").read_text() == ""


@pytest.mark.parametrize("kibibytes", ["256", "unlimited", str(1 << 36)])
def test_any_stack_limit_will_do(kibibytes, ddprof_agent):
    script = f'ulimit -s {kibibytes} || exit 77; exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-c", with_jobs("before()")]
    result = run(*command, env=switched_on(ddprof_agent.url), status=None)
    if result.returncode == 77:
        pytest.skip("above this machine's hard limit")
    assert (result.returncode, result.stderr) == (0, "")
    assert list(jobs_by_process(ddprof_agent).values()) == [{"before"}]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_environment_may_change_during_uploads(host, profiled, ddprof_agent):
    source = """
        import threading
        from ddprof_native import Profiler
        profiler = Profiler()
        profiler.start()
        # Each waits for its upload. A timer would overrun an Agent that is short of CPU.
        flushes = threading.Thread(target=lambda: [profiler.flush() for _ in range(30)])
        flushes.start()
        while flushes.is_alive():
            for n in range(500):
                os.putenv(f"CHURN_{n}", "x")
            for n in range(500):
                os.unsetenv(f"CHURN_{n}")
        assert profiler.stats()["uploads_ok"] == 30
    """
    assert profiled(source, url=ddprof_agent.url.replace("127.0.0.1", host)).stderr == ""


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        # A write is cut short as on a full disk, which only root could make.
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))", "File too large"),
        ("os.chmod(folder, 0o555); os.getuid() or os.setuid(65534)", "Permission denied"),
    ],
)
def test_a_disk_that_refuses_gives_one_message_and_no_broken_file(obstacle, cause):
    source = f"""
        import resource, signal
        from ddprof_native import Profiler
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        folder = sys.argv[1]
        with Profiler(output_prefix=f"{{folder}}/out", rate=1000) as profiler:
            before()
            profiler.flush()
            {obstacle}
            for _ in range(3):
                profiler.flush()
        print(profiler.stats()["uploads_failed"])
    """
    with tempfile.TemporaryDirectory() as folder:
        result = run_python("-c", with_jobs(source), folder)
        [name] = os.listdir(folder)
        assert Profile.load(f"{folder}/{name}").filter(function="before").samples
    [message] = messages(result.stderr)
    assert cause in message
    assert result.stdout == "4\n"


@pytest.fixture
def tls_agent(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=agent"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    run(*request.split(), *names, "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    agent = LoopbackAgent()
    agent._server.socket = context.wrap_socket(agent._server.socket, server_side=True)
    agent._server.handle_error = lambda *_: None  # a client that exits hangs up at any point
    agent.url = agent.url.replace("http:", "https:")
    with agent:
        yield agent, certificate


def test_https_trusts_a_private_authority_only_once_it_is_named(tls_agent):
    agent, certificate = tls_agent
    env = switched_on(agent.url)
    [message] = messages(run_python("-c", "", env=env).stderr)
    assert "certificate" in message
    assert not agent.uploads
    assert run_python("-c", "", env=env | {"SSL_CERT_FILE": certificate}).stderr == ""
    assert len(agent.uploads) == 1


def test_forks_and_exits_from_c_in_the_middle_of_https_uploads(tls_agent):
    agent, certificate = tls_agent
    source = """
        import ctypes
        libc = ctypes.PyDLL(None)
        for _ in range(3):
            if libc.fork() == 0:
                in_child()
                libc.exit(3)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
        libc.exit(4)
    """
    env = switched_on(agent.url, upload_interval="10ms", log_level="error")
    run_python("-c", with_jobs(source), env=env | {"SSL_CERT_FILE": certificate}, status=4)
    assert list(jobs_by_process(agent).values()).count({"in_child"}) == 3


@pytest.mark.slow
@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer holds freed memory back")
def test_a_long_run_in_brief_accounts_for_every_window():
    run_python(ROOT / "tests/soak/soak.py", 3)
