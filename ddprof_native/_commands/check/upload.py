"""Sends one small profile to one destination, and says what to do about a failure."""

import re

from ..._config.destinations import ADDRESS_SETTINGS
from ..._config.settings import PREFIX
from ..._errors import ProfilerError
from ..._runtime import recorders
from ..._runtime.lifecycle import ProfilerState
from .self_test import run_for_ticks

# A row has a destination ("" for any), a pattern for the cause, and advice. The first match wins.
_ADVICE = [
    ("file", "No such file|Not a directory", "Make the folder, or change {address}."),
    ("file", "", "Check the folder's permissions and free space."),
    ("", r"status 40[13]\b", "The server wants other credentials. Check {credentials}."),
    ("", r"status 407\b|from the proxy", "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY."),
    (
        "otlp",
        r"status 40[45]\b",
        "The URL must include the path, usually /v1development/profiles, and the Collector "
        "needs a profiles pipeline.",
    ),
    ("datadog", r"status 40[45]\b", "This is not an Agent's trace port, or the Agent is too old."),
    ("", r"status 40[45]\b", "{address} must be the server's base URL, without the API's path."),
    ("", r"status 3\d\d\b", "Redirects are not followed. Put the final URL in {address}."),
    ("", r"status 413\b", "Raise the limit on request size in the server, or in its proxy."),
    ("", r"status 429\b", "The server is rate-limiting uploads. A running profiler would retry."),
    ("", r"status 5\d\d\b", "The server, or a service behind it, is failing. See its log."),
    ("", r"status 4\d\d\b", "The server did not accept the request. See its version and its log."),
    ("", r"status 2\d\d\b", "The server took the request, but not the profile. See its log."),
    (
        "",
        "certificate",
        "The certificate must be valid for the host. For a private authority, set SSL_CERT_FILE.",
    ),
    ("", "SSL|TLS", "The handshake failed. If the server speaks plain HTTP, use http://."),
    ("", "resolve", "The host's name is not known here. Check {address}."),
    ("", "Permission denied", "This user may not open the socket."),
    (
        "datadog",
        "refused|No such file",
        "Nothing listens there. Start the Agent with APM enabled, or set DD_TRACE_AGENT_URL. In a "
        "container, localhost is the container itself.",
    ),
    ("", "refused|No such file", "Nothing listens there. Start the server, or check {address}."),
    (
        "",
        "timeout|timed out",
        f"No answer came in time. Check firewalls and the server's load, or raise "
        f"{PREFIX}UPLOAD_TIMEOUT.",
    ),
    (
        "",
        "reset|empty reply|returned nothing|receiving|sending|HTTP|protocol",
        "The connection broke. Check that the port speaks HTTP, not gRPC, and whether it "
        "wants https://.",
    ),
]
_CREDENTIALS = {"otlp": "OTEL_EXPORTER_OTLP_HEADERS", "pyroscope": f"{PREFIX}PYROSCOPE_HEADERS"}


def send(destination: str) -> tuple[bool, str]:
    """Returns whether the profile arrived, and the exporter's message. It waits for no retry."""
    tags = {"ddprof_check": "true"}
    state = ProfilerState(export=[destination], tags=tags, upload_interval="1h", log_level="off")
    try:
        recorder = state.start_recorder()  # Profiler.start() does nothing if the switch is off
    except ProfilerError as error:
        return False, str(error)
    try:
        run_for_ticks(recorder)
    finally:
        recorders.stop(recorder, True)
    stats = recorder.stats()
    is_delivered = stats["uploads_ok"] > 0
    return is_delivered, stats["last_error"] or ("" if is_delivered else "timed out")


def advice(destination: str, message: str) -> str:
    """What the user should check, given a failure's message. Empty if the cause is unknown."""
    cause = message.partition(": ")[2] or message  # skips the address, which could match
    for only, pattern, text in _ADVICE:
        if only in ("", destination) and re.search(pattern, cause, re.IGNORECASE):
            headers = _CREDENTIALS.get(destination)
            return text.format(
                address=PREFIX + ADDRESS_SETTINGS[destination].upper(),
                credentials="the URL's user and password" + (f", and {headers}" if headers else ""),
            )
    return ""
