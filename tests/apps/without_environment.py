"""Uploads while `environ` points at nothing, so that any getenv() crashes, even one inside libc.

With `dns`, it must run in network and mount namespaces of its own, where it is the only DNS server.
"""

import ctypes
import fcntl
import locale
import os
import socket
import struct
import subprocess
import sys
import threading

from support import TIMEOUT, wait_until

from ddprof_native import Profiler


def serve_dns(questions):
    """Every name under svc.invalid is 127.0.0.1."""
    set_flags, up_and_running = 0x8914, 0x41
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    fcntl.ioctl(server, set_flags, struct.pack("16sH22x", b"lo", up_and_running))
    server.bind(("127.0.0.1", 53))
    with open("resolv.conf", "w") as file:
        file.write("nameserver 127.0.0.1\nsearch svc.invalid\n")
    subprocess.run(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"], check=True)

    def answer():
        while True:
            query, client = server.recvfrom(512)
            question = query[12 : query.index(b"\0", 12) + 5]
            questions.append(question[1 : 1 + question[0]].decode())
            is_known = question.endswith(b"\3svc\7invalid\0\0\1\0\1")
            head = query[:2] + struct.pack(">5H", 0x8180, 1, is_known, 0, 0)
            record = struct.pack(">3HIH4B", 0xC00C, 1, 1, 5, 4, 127, 0, 0, 1)
            server.sendto(head + question + record * is_known, client)

    threading.Thread(target=answer, daemon=True).start()


def upload():
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    profiler = Profiler(upload_timeout=TIMEOUT)
    profiler.start()
    threads = 4 + ("DDPROF_NATIVE_OUTPUT_PREFIX" in os.environ)
    wait_until(lambda: len(os.listdir("/proc/self/task")) == threads)  # it has read what it wants
    environ = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")
    real, environ.value = environ.value, 8
    profiler.stop()
    environ.value = real
    print(profiler.stats()["uploads_ok"])


if sys.argv[1:] == ["dns"]:
    from receivers import Receiver

    serve_dns(asked := [])
    with Receiver() as receiver:
        os.environ["DDPROF_NATIVE_AGENT_URL"] = f"http://agent:{receiver.server_port}"
        os.environ["DDPROF_NATIVE_PYROSCOPE_URL"] = "http://unknown.invalid."
        subprocess.run([sys.executable, __file__], check=True)
    print(*sorted(set(asked)))
else:
    upload()
