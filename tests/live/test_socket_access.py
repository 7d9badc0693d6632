"""Who may use the control socket, and what it never tells. Every party is a process of ours."""

import gzip
import os
import socket
import sys
from pathlib import Path

import pytest
from libraries import build_library
from listening import (
    DUMP,
    HELLO,
    NOBODY,
    OK,
    RECORD,
    REFUSED,
    STANDBY,
    STRANGER,
    check_is_recorded,
    connect,
    needs_root,
    obeying,
    our_threads,
    profiling,
    read_to_end,
    refusal,
    request,
    wait_for_socket,
)
from support import run, run_python

# Another user may be unable to read the interpreter's files, so these import first.
ASK_AS = """
import os, socket, sys
user, pid, request = sys.argv[1:]
os.setuid(int(user))
client = socket.socket(socket.AF_UNIX)
client.connect("\\0ddprof-native/" + pid)
try:
    client.sendall(bytes.fromhex(request))
except BrokenPipeError:
    pass
print(client.recv(1 << 16).hex())
"""
RECORD_AS = """
import locale, os, shutil, sys
from ddprof_native._commands import main
from ddprof_native._commands.live import record
os.setuid(int(sys.argv.pop(1)))
sys.exit(main.main())
"""


def answer_to(user, pid, sending):
    return bytes.fromhex(run_python("-c", ASK_AS, user, pid, sending.hex()).stdout)


@needs_root
def test_another_user_is_refused_and_is_told_nothing():
    with obeying() as target:
        for sending in request(HELLO), request(DUMP), request(RECORD, 600_000):
            assert answer_to(STRANGER, target.pid, sending) == REFUSED
        assert our_threads(target.pid).keys() == {"control"}
        words = "record", target.pid, "-o", "/dev/null"
        [line] = run_python("-c", RECORD_AS, STRANGER, *words, status=2).stderr.splitlines()
    assert "answers only its own user and root; run this as one of those" in line


@needs_root
@pytest.mark.parametrize("caller", ["os", "__import__('ctypes').CDLL(None)"], ids=["os", "libc"])
def test_a_worker_that_changes_its_user_serves_that_user_and_root(caller, tmp_path):
    with obeying() as target:
        target.do(f"assert not {caller}.setuid({NOBODY})")
        wait_for_socket(target.pid)
        assert answer_to(NOBODY, target.pid, request(HELLO)) == OK
        assert answer_to(STRANGER, target.pid, request(HELLO)) == REFUSED
        check_is_recorded(target, tmp_path)


@needs_root
def test_a_process_that_only_acts_as_a_user_refuses_that_user():
    with obeying() as target:
        target.do(f"os.seteuid({STRANGER})")
        wait_for_socket(target.pid)
        assert answer_to(STRANGER, target.pid, request(HELLO)) == REFUSED


@needs_root
def test_users_that_a_namespace_cannot_tell_apart_are_refused():
    """With no map, the process and every client have the same id there."""
    if run("env", "unshare", "--user", "true", status=None).returncode:
        pytest.skip("needs namespaces")
    with obeying(python=("unshare", "--user", sys.executable), listens=False) as target:
        assert "in the same user namespace" in refusal("record", target.pid, "-o", "/dev/null")
        assert answer_to(STRANGER, target.pid, request(HELLO)) == REFUSED


def test_there_is_no_socket_where_the_kernel_invents_credentials(tmp_path):
    library = build_library(Path(__file__).with_name("invented_peers.c"), tmp_path)
    env = STANDBY | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}
    with obeying(env, listens=False) as target:
        assert not our_threads(target.pid)
        status, stderr = target.end()
    assert status == 0
    assert stderr.endswith("this kernel does not say who a client is\n")


def test_the_client_tells_nothing_to_a_socket_that_only_has_the_name(tmp_path):
    with obeying({}, listens=False) as target, socket.socket(socket.AF_UNIX) as impostor:
        impostor.bind(f"\0ddprof-native/{target.pid}")
        impostor.listen(128)
        assert "has no profiler that listens" in refusal("record", target.pid, cwd=tmp_path)

        target.do("os.environ['DDPROF_NATIVE_ENABLED'] = 'standby'; import ddprof_native.auto")
        check_is_recorded(target, tmp_path)
        impostor.setblocking(False)
        clients = 0
        with pytest.raises(BlockingIOError):
            while True:
                assert read_to_end(impostor.accept()[0]) == b""
                clients += 1
    assert clients >= 2


def test_no_answer_has_a_variables_value_or_a_settings_secret(tmp_path):
    env = profiling(tmp_path) | {
        "DDPROF_NATIVE_TAGS": "team:hunter2",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=hunter2",
    }
    with obeying(env) as target:
        target.do("""
            import threading
            inside = threading.Event()
            def log_in(password):
                inside.set()
                threading.Event().wait()
            threading.Thread(target=log_in, args=("hunter2",)).start()
            inside.wait()
        """)
        dump = read_to_end(connect(target.pid, request(DUMP)))
        profile = gzip.decompress(read_to_end(connect(target.pid, request(RECORD, 100)))[6:])
    for answer in dump, profile:
        assert b"log_in" in answer
        assert b"hunter2" not in answer
