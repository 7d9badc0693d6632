"""Uploads leave the application its address space, of which a glibc arena takes 64 MiB."""

import contextlib
import json
import platform
import socketserver
import tempfile
import threading

import pytest
from receivers import Identity, Receiver, address
from support import IS_SANITIZED, TIMEOUT, WITH_HELPERS, run, run_code

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        platform.libc_ver()[0] != "glibc" or IS_SANITIZED,
        reason="needs glibc's malloc()",
    ),
]

# Every name is 127.0.0.1, and no server is asked.
RESOLVER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real("127.0.0.1", port, hints, found);
}
"""

PRELUDE = """
import ctypes, json, os, resource, threading
from support import wait_until
from ddprof_native import Profiler

profiler = Profiler(**json.loads(os.environ["SETTINGS"]))

def limit(mib):
    resource.setrlimit(resource.RLIMIT_AS, (mib << 20, mib << 20))

def wait_for_uploads():
    goal = profiler.stats()["uploads_ok"] + 3
    wait_until(lambda: profiler.stats()["uploads_ok"] >= goal)
"""

WITHOUT_LOOKUP = ["socket", "ip", "localhost", "otlp", "pyroscope", "tls"]
WITH_LOOKUP = ["name", "tls-name"]


@pytest.fixture(scope="module")
def resolver(tmp_path_factory):
    library = tmp_path_factory.mktemp("resolver") / "resolver.so"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl", input=RESOLVER)
    return library


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("server"))


@contextlib.contextmanager
def unix_socket_to(receiver):
    with (
        tempfile.TemporaryDirectory() as folder,  # tmp_path can be too long for an address
        socketserver.UnixStreamServer(f"{folder}/apm.socket", None) as server,
    ):
        server.finish_request = receiver.finish_request
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield f"unix://{server.server_address}"
        finally:
            server.shutdown()


@pytest.fixture
def added_arenas(resolver, identity):
    """Runs a program that uploads to a kind of destination, and counts all arenas but the first."""

    def count(kind, source, interval="100ms"):
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(Receiver(tls=identity.server() if "tls" in kind else None))
            url = stack.enter_context(unix_socket_to(server)) if kind == "socket" else server.url
            if kind == "localhost" or kind in WITH_LOOKUP:
                url = url.replace("127.0.0.1", kind if kind == "localhost" else "receiver.invalid")
            settings = address(kind if kind in ("otlp", "pyroscope") else "datadog", url)
            settings |= {"upload_interval": interval, "upload_timeout": TIMEOUT}
            env = WITH_HELPERS | {
                "SETTINGS": json.dumps(settings),
                "SSL_CERT_FILE": identity.certificate,
                "LD_PRELOAD": resolver,
                "MALLOC_ARENA_MAX": "",
                "no_proxy": "*",
            }
            result = run_code(f"{PRELUDE}\n{source}\nctypes.CDLL(None).malloc_stats()", env=env)
        return result.stderr.count("Arena ") - 1

    return count


@pytest.mark.parametrize("kind", WITHOUT_LOOKUP)
def test_there_is_no_arena_without_an_upload(kind, added_arenas):
    source = "profiler.start(); burn_until_sampled(); profiler.stop(flush=False)"
    assert added_arenas(kind, source, interval="1h") == 0


@pytest.mark.parametrize("kind", WITHOUT_LOOKUP + WITH_LOOKUP)
def test_uploads_take_one_arena_and_lookups_another(kind, added_arenas):
    assert added_arenas(kind, "profiler.start(); wait_for_uploads()") <= 1 + (kind in WITH_LOOKUP)


@pytest.mark.parametrize("kind", WITHOUT_LOOKUP + WITH_LOOKUP)
@pytest.mark.parametrize("when", ["before", "after"])
def test_under_a_tight_limit_they_take_none(kind, when, added_arenas):
    beginning = (
        "limit(256); profiler.start()" if when == "before" else "profiler.start(); limit(256)"
    )
    interval = "100ms" if when == "before" else "1h"  # so that no upload comes before the limit
    taken_at_start = when == "after" and kind in WITH_LOOKUP
    source = f"""{beginning}
for _ in range(3):
    profiler.flush()
    block = None
    block = bytearray(128 << 20)
assert profiler.stats()["uploads_ok"] >= 3"""
    assert added_arenas(kind, source, interval) == taken_at_start


@pytest.mark.parametrize("kind", WITHOUT_LOOKUP)
def test_a_limit_that_follows_the_first_upload_leaves_room(kind, added_arenas):
    source = "profiler.start(); wait_for_uploads(); limit(256)\n"
    assert added_arenas(kind, source + "block = bytearray(128 << 20); wait_for_uploads()") == 1


def test_under_a_wide_limit_the_applications_threads_keep_their_own_arenas(added_arenas):
    source = """limit(4096); profiler.start(); wait_for_uploads()
together = threading.Barrier(3)
threads = [threading.Thread(target=lambda: (bytes(9999), together.wait())) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]"""
    assert added_arenas("ip", source) == 4
