"""Uploads through the system's libcurl, and through one that opens two wakeup descriptors."""

import json

import pytest
from parts import PARTS
from support import run_code

# The receiver is a bare socket, so the child has nothing of its own that could be a leak of ours.
FORK_IN_MID_UPLOAD = """
    import ctypes, json, os, socket
    from ddprof_native import Profiler

    def descriptors():
        found = {}
        for name in os.listdir("/proc/self/fd"):
            if os.path.lexists(path := f"/proc/self/fd/{name}"):
                found[int(name)] = os.readlink(path)
        return found

    def opened():
        now = descriptors()
        return [now[fd] for fd in now if fd not in (*before, connection.fileno())]

    server = socket.create_server(("127.0.0.1", 0))
    before = descriptors()
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    profiler = Profiler(otlp_endpoint=url, upload_interval="100ms", upload_timeout=120)
    profiler.start()
    connection, _ = server.accept()
    connection.recv(1)

    library = ctypes.PyDLL("libcurl.so.4")
    library.curl_version.restype = ctypes.c_char_p
    print(json.dumps([library.curl_version().decode(), opened()]), flush=True)
    if ctypes.PyDLL(None).fork() == 0:  # from C, so that no profiler starts in the child
        print(json.dumps(opened()), flush=True)
        os._exit(0)
    os.wait()
    profiler.stop(flush=False)
"""


@pytest.mark.parametrize("source", ["system", "conda-forge"])
def test_a_child_inherits_nothing_of_an_upload(source):
    env = {} if source == "system" else {"LD_PRELOAD": PARTS / "libcurl/lib/libcurl.so.4"}
    output = run_code(FORK_IN_MID_UPLOAD, env=env).stdout
    (version, in_parent), in_child = map(json.loads, output.splitlines())
    assert any(each.startswith("socket:") for each in in_parent)
    if source == "conda-forge":
        assert version.startswith("libcurl/8.23.")
        assert in_parent.count("anon_inode:[eventfd]") == 2
    assert in_child == []
