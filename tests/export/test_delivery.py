"""Every destination against receivers that misbehave, behind TLS and behind proxies."""

import contextlib
import email.utils
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from receivers import (
    SETTING_OF,
    Identity,
    Receiver,
    address,
    endless,
    outcomes,
    reset,
    stall,
    status,
    tunnel_to,
)
from support import TIMEOUT, dead_agent, messages, run, wait_until

from ddprof_native import Profiler
from ddprof_native._config import destinations, http_routes
from ddprof_native._config.settings import Settings

NAMES = {"datadog": "the Datadog Agent", "otlp": "the OTLP receiver", "pyroscope": "Pyroscope"}
each_destination = pytest.mark.parametrize("destination", SETTING_OF)
each_remote_destination = pytest.mark.parametrize("destination", ["otlp", "pyroscope"])


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("server"))


@pytest.fixture(scope="module")
def other_identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("other_identity"), "DNS:other.invalid")


@pytest.fixture(autouse=True)
def no_network_settings_from_the_shell(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)


@contextlib.contextmanager
def one_profile(destination, url, **settings):
    """A profiler that has made one window, and a first attempt to deliver it."""
    settings = {"upload_interval": "30m", "upload_timeout": TIMEOUT} | settings
    profiler = Profiler(**address(destination, url), **settings)
    profiler.start()
    try:
        profiler.flush()
        yield profiler
    finally:
        profiler.stop(flush=False)


def check_error(profiler, destination, url, cause):
    error = wait_until(lambda: profiler.stats()["last_error"])
    assert error.startswith(f"cannot deliver a profile to {NAMES[destination]} at {url}")
    assert cause in error


@each_destination
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (status(429), "HTTP status 429"),
        (status(503, b"overloaded"), "HTTP status 503: overloaded"),
        (endless(503), "HTTP status 503: xxx"),
        (reset, "reset by peer"),
    ],
    ids=["429", "503", "huge", "reset"],
)
def test_a_transient_failure_is_retried_with_the_same_profile(destination, reply, cause):
    with Receiver(reply) as receiver, one_profile(destination, receiver.url) as profiler:
        check_error(profiler, destination, receiver.url, cause)
        profiler.flush()
        assert outcomes(profiler) == (2, 0, 0)
    bodies = [request.body for request in receiver.requests]
    assert (len(bodies), bodies.count(bodies[0])) == (3, 2)


@each_destination
@pytest.mark.parametrize("code", [400, 401, 413, 307])
def test_a_refusal_is_final(destination, code):
    reply = status(code, b"no\x1b[2J\r\n", Location="/elsewhere")
    with Receiver(reply) as receiver, one_profile(destination, receiver.url) as profiler:
        check_error(profiler, destination, receiver.url, f"HTTP status {code}: no [2J")
        profiler.flush()
        assert (outcomes(profiler), len(receiver.requests)) == ((1, 1, 0), 2)


@each_destination
def test_a_huge_reply_is_not_read_to_its_end(destination):
    with Receiver(endless(200)) as receiver, one_profile(destination, receiver.url) as profiler:
        assert outcomes(profiler) == (1, 0, 0)


@each_destination
def test_a_stalled_receiver_times_out_and_gets_another_chance(destination):
    with (
        Receiver(otherwise=stall) as receiver,
        one_profile(destination, receiver.url, upload_timeout="100ms") as profiler,
    ):
        check_error(profiler, destination, receiver.url, "Timeout")
        wait_until(
            lambda: profiler.flush() or len(receiver.requests) > len(set_of_bodies(receiver))
        )


def set_of_bodies(receiver):
    return {request.body for request in receiver.requests}


@each_destination
def test_a_refused_connection_is_tried_five_times_with_one_message(destination, capfd):
    with dead_agent() as url, one_profile(destination, url) as profiler:
        check_error(profiler, destination, url, "Connection refused")
        assert outcomes(profiler) == (0, 0, 0)
        for _ in range(9):
            profiler.flush()
        assert outcomes(profiler)[1] >= 6  # each has had its five attempts, but the last four
    assert len(messages(capfd.readouterr().err)) == 1


@each_destination
def test_a_stalled_destination_keeps_16_profiles_and_holds_up_no_other(destination, tmp_path):
    """Each window waits for the last, as a timer could outrun the healthy destinations too."""
    with (
        Receiver(otherwise=stall) as stalled,
        Receiver() as healthy,
        ThreadPoolExecutor(17) as flushers,  # a flush waits for the stalled one, until the stop
    ):
        to = {}
        for each in SETTING_OF:
            to |= address(each, stalled.url if each == destination else healthy.url)
        settings = {"upload_interval": "30m", "upload_timeout": TIMEOUT}
        profiler = Profiler(**to, **settings, output_prefix=tmp_path / "out")
        profiler.start()
        try:
            for windows in range(1, 18):
                flushers.submit(profiler.flush)
                expected = (3 * windows, 0, max(0, windows - 16))
                wait_until(lambda expected=expected: outcomes(profiler) == expected)
                stalled.wait()
            check_error(profiler, destination, stalled.url, "the oldest was dropped")
        finally:
            profiler.stop(flush=False)
    assert (len(healthy.requests), len(list(tmp_path.glob("*.pprof")))) == (2 * 17, 17)
    assert len(stalled.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_outweighs_a_flush(form):
    def reply(handler):
        when = "1" if form == "seconds" else email.utils.formatdate(time.time() + 2, usegmt=True)
        status(429, Retry_After=when)(handler)

    with Receiver(reply) as receiver, one_profile("otlp", receiver.url) as profiler:
        profiler.flush()
        wait_until(lambda: outcomes(profiler) == (2, 0, 0))
    assert receiver.requests[1].arrived - receiver.requests[0].arrived >= 1


@each_destination
def test_a_long_retry_after_is_obeyed_and_not_waited_for(destination):
    with Receiver(status(503, Retry_After=TIMEOUT - 1)) as receiver:
        with one_profile(destination, receiver.url) as profiler:
            profiler.stop()
        assert (outcomes(profiler), len(receiver.requests)) == ((0, 0, 2), 1)
        check_error(profiler, destination, receiver.url, "HTTP status 503")


@each_remote_destination
def test_a_server_that_echoes_credentials_does_not_get_them_logged(destination, capfd):
    def echo(handler):
        words = f"{handler.headers['Authorization']} {handler.headers['Key']} hunter2 is wrong"
        status(400, words.encode())(handler)

    headers = {f"{destination}_headers": {"Key": "Bearer sesame-sesame"}}
    with Receiver(echo) as receiver:
        url = receiver.url.replace("//", "//user:hunter2@")
        with one_profile(destination, url, **headers) as profiler:
            said = profiler.stats()["last_error"] + capfd.readouterr().err
    encoded = receiver.requests[0].headers["Authorization"].split()[1]
    assert "is wrong" in said
    assert not [secret for secret in ("hunter2", "sesame", encoded) if secret in said]


@pytest.mark.parametrize(
    "form", ["{url}/?a=1&token=ses%40me", "http://ses@me@{host}", "http://user:ses%40me@{host}"]
)
def test_no_part_of_a_url_that_may_be_secret_is_repeated(form):
    with Receiver(status(401, b"ses@me is wrong")) as receiver:
        url = form.format(url=receiver.url, host=receiver.url.removeprefix("http://"))
        with Profiler(otlp_endpoint=url, upload_timeout=TIMEOUT) as profiler:
            pass
    assert profiler.stats()["last_error"].endswith("HTTP status 401: ****** is wrong")
    assert "ses" not in profiler.stats()["last_error"]


@each_remote_destination
def test_headers_arrive_as_they_were_given(destination):
    given = {"A": "x, y; z", "B": "é", "User-Agent": "mine", "Content-Length": "0", "Empty": ""}
    with (
        Receiver() as receiver,
        one_profile(destination, receiver.url, **{f"{destination}_headers": given}),
    ):
        [request] = receiver.requests
    assert (request.headers["A"], request.headers["B"].encode("latin-1")) == (
        given["A"],
        b"\xc3\xa9",
    )
    assert request.headers.get_all("User-Agent") == ["mine"]
    assert len(request.body) > 0


@each_destination
def test_an_untrusted_certificate_is_final_and_nothing_is_sent(destination, identity):
    with Receiver(tls=identity.server()) as receiver, one_profile(destination, receiver.url) as p:
        check_error(p, destination, receiver.url, "certificate")
        assert outcomes(p) == (0, 1, 0)
    assert (receiver.connections, receiver.requests) == (1, [])


@each_destination
def test_ssl_cert_file_is_read_when_the_profiler_is_made(destination, identity, monkeypatch):
    monkeypatch.chdir(identity.certificate.parent)
    monkeypatch.setenv("SSL_CERT_FILE", identity.certificate.name)
    with Receiver(tls=identity.server()) as receiver:
        url = receiver.url.replace("127.0.0.1", "localhost")
        profiler = Profiler(**address(destination, url), upload_timeout=TIMEOUT)
        monkeypatch.delenv("SSL_CERT_FILE")
        monkeypatch.chdir("/")
        with profiler:
            pass
    assert outcomes(profiler) == (1, 0, 0)


@pytest.mark.parametrize("store", ["CA_FILES", "CA_FOLDERS"])
def test_the_systems_store_is_found_at_run_time(store, identity, tmp_path, monkeypatch):
    bundle = shutil.copy(identity.certificate, tmp_path / "bundle.pem")
    run("openssl", "rehash", tmp_path)
    monkeypatch.setattr(http_routes, "CA_FILES", ())
    monkeypatch.setattr(http_routes, "CA_FOLDERS", ())
    found = bundle if store == "CA_FILES" else tmp_path
    monkeypatch.setattr(http_routes, store, (str(tmp_path / "absent"), str(found)))
    with Receiver(tls=identity.server()) as receiver, one_profile("pyroscope", receiver.url) as p:
        assert outcomes(p) == (1, 0, 0)


def test_the_bundle_is_skipped_only_while_its_folder_has_all_of_it(
    identity, other_identity, tmp_path
):
    shutil.copy(other_identity.certificate, tmp_path)
    run("openssl", "rehash", tmp_path)
    bundle = shutil.copy(other_identity.certificate, tmp_path / "bundle.crt")
    environ = {"SSL_CERT_FILE": str(bundle), "SSL_CERT_DIR": str(tmp_path)}
    assert http_routes.route("https://a.invalid", environ, {})["trusted"] == (None, bytes(tmp_path))
    bundle.write_text(bundle.read_text() + identity.certificate.read_text())
    assert http_routes.route("https://a.invalid", environ, {})["trusted"][0] == bytes(bundle)


def test_a_trusted_certificate_for_another_name_is_refused(other_identity):
    with (
        Receiver(tls=other_identity.server()) as receiver,
        one_profile("otlp", receiver.url, otlp_certificate=other_identity.certificate) as profiler,
    ):
        check_error(profiler, "otlp", receiver.url, "certificate")
    assert not receiver.requests


def test_mutual_tls(identity, other_identity, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(identity.certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(other_identity.certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(other_identity.key))
    with (
        Receiver(tls=identity.server(clients=other_identity)) as receiver,
        one_profile("otlp", receiver.url) as profiler,
    ):
        assert outcomes(profiler) == (1, 0, 0)


@each_remote_destination
def test_a_remote_destination_goes_through_the_proxy(destination, identity, monkeypatch):
    """The proxy is ours, and nothing looks the name up."""
    monkeypatch.setenv("SSL_CERT_FILE", str(identity.certificate))
    headers = {f"{destination}_headers": {"Key": "sesame"}}
    with (
        Receiver(tls=identity.server()) as server,
        Receiver(tunnel_to(server.server_port)) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//user:hunter2@"))
        with one_profile(destination, "https://receiver.invalid", **headers) as profiler:
            assert outcomes(profiler) == (1, 0, 0)
    [connect], [request] = proxy.requests, server.requests
    assert (connect.method, connect.path) == ("CONNECT", "receiver.invalid:443")
    assert "Proxy-Authorization" in connect.headers and "Key" not in connect.headers
    assert "Proxy-Authorization" not in request.headers and "Key" in request.headers


def test_otlp_certificate_is_not_for_the_proxy(identity, other_identity, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(identity.certificate))
    with Receiver(status(407), tls=identity.server()) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        with one_profile(
            "otlp", "https://receiver.invalid", otlp_certificate=other_identity.certificate
        ):
            assert [request.method for request in proxy.requests] == ["CONNECT"]


def test_a_socks_proxy_that_hangs_up_gets_another_chance(monkeypatch):
    class HangsUp(Receiver):
        def finish_request(self, connection, client):
            pass

    with HangsUp() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("http", "socks5"))
        with one_profile("pyroscope", "http://receiver.invalid") as profiler:
            check_error(profiler, "pyroscope", "http://receiver.invalid", "proxy")
            assert outcomes(profiler) == (0, 0, 0)


def test_a_proxy_that_refuses_is_named(monkeypatch):
    with Receiver(status(407)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//user:hunter2@"))
        with one_profile("pyroscope", "https://receiver.invalid") as profiler:
            cause = f"through the proxy {proxy.url}: HTTP status 407 from the proxy"
            check_error(profiler, "pyroscope", "https://receiver.invalid", cause)
            assert outcomes(profiler) == (0, 1, 0)


@each_destination
def test_loopback_never_goes_through_a_proxy(destination, monkeypatch):
    with Receiver() as receiver, dead_agent() as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        with one_profile(destination, receiver.url) as profiler:
            assert outcomes(profiler) == (1, 0, 0)


@pytest.mark.parametrize(
    ("url", "variables", "proxy"),
    [
        ("http://a.invalid", "https_proxy=p", None),
        ("http://a.invalid", "HTTP_PROXY=p:3128/", "http://p:3128"),
        ("http://a.invalid", "HTTP_PROXY=p;REQUEST_METHOD=GET", None),
        ("https://a.invalid", "https_proxy=HTTPS://u:x@p;HTTPS_PROXY=q", "https://u:x@p:443"),
        ("https://a.invalid", "ALL_PROXY=socks5://p", "socks5h://p:1080"),
        ("http://127.9.9.9:1", "all_proxy=p", None),
        ("http://[::1]:1", "all_proxy=p", None),
        ("http://[0:0:0:0:0:0:0:1]", "all_proxy=p", None),
        ("http://[::ffff:127.0.0.1]", "all_proxy=p", None),
        ("http://127.1", "all_proxy=p", None),
        ("http://127.a.invalid", "all_proxy=p", "http://p:80"),
        ("http://a.invalid", "all_proxy=p;no_proxy=*", None),
        ("http://b.a.invalid", "all_proxy=p;NO_PROXY=x, .A.invalid", None),
        ("http://ba.invalid", "all_proxy=p;no_proxy=a.invalid,", "http://p:80"),
        ("https://a.invalid", "all_proxy=p;no_proxy=a.invalid:443", None),
        ("https://a.invalid", "all_proxy=p;no_proxy=a.invalid:80", "http://p:80"),
        ("http://192.0.2.77", "all_proxy=p;no_proxy=192.0.2.64/26", None),
        ("http://192.0.2.7", "all_proxy=p;no_proxy=192.0.2.64/26", "http://p:80"),
        ("http://[2001:db8::1]", "all_proxy=p;no_proxy=2001:db8::1", None),
    ],
)
def test_which_proxy_is_chosen(url, variables, proxy):
    """Only resolved: nothing connects."""
    assert http_routes.proxy_for(url, dict(v.split("=") for v in variables.split(";"))) == proxy


def test_a_bad_proxy_turns_off_only_what_would_use_it():
    keywords = {"agent_url": "http://agent.invalid", "pyroscope_url": "http://a.invalid"}
    settings = Settings(keywords, {"http_proxy": "ftp://user:hunter2@p"})
    assert list(destinations.choose(settings)) == ["datadog"]
    [warning] = settings.warnings
    assert warning.startswith("http_proxy must") and "hunter2" not in warning
