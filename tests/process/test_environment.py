"""No thread of ours reads the environment, which the application may be changing."""

import email.utils
import os
import sys

import pytest
from receivers import Identity, Receiver, status
from support import ROOT, WITH_HELPERS, dead_agent, run, run_python

PROGRAM = ROOT / "tests/apps/without_environment.py"
ENV = WITH_HELPERS | {"no_proxy": "", "NO_PROXY": ""}


def test_not_for_tls_nor_a_proxy_nor_the_wording_of_an_error(tmp_path_factory):
    known, unknown = (Identity(tmp_path_factory.mktemp("tls")) for _ in range(2))
    later = email.utils.formatdate(usegmt=True)
    with (
        Receiver(tls=known.server()) as trusted,
        Receiver(tls=unknown.server()) as untrusted,
        Receiver(otherwise=status(503, Retry_After=later)) as proxy,
        dead_agent() as dead,
    ):
        env = ENV | {
            "SSL_CERT_FILE": known.certificate,
            "http_proxy": proxy.url,
            "DDPROF_NATIVE_OUTPUT_PREFIX": known.key / "not-a-folder",
            "DDPROF_NATIVE_OTLP_ENDPOINT": trusted.url.replace("127.0.0.1", "localhost"),
            "DDPROF_NATIVE_PYROSCOPE_URL": "http://receiver.invalid",
        }
        for agent in (untrusted.url, dead):
            result = run_python(PROGRAM, env=env | {"DDPROF_NATIVE_AGENT_URL": agent})
            assert result.stdout == "1\n"
    assert len(trusted.requests) == 2 <= len(proxy.requests)


def test_not_for_a_lookup_in_dns(tmp_path):
    apart = ["unshare", "--mount", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    probe = ["mount", "--bind", "/etc/resolv.conf", "/etc/resolv.conf"]
    if run("env", *apart, *probe, status=None).returncode:
        pytest.skip("needs namespaces, to have a DNS server of its own")
    env = ENV | {"no_proxy": "*"}
    result = run(*apart, sys.executable, PROGRAM, "dns", env=env, cwd=tmp_path)
    assert result.stdout == "1\nagent unknown\n"
    assert "Pyroscope at http://unknown.invalid.: cannot resolve unknown.invalid." in result.stderr
