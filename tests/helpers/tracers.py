"""For children that import ddtrace or OpenTelemetry. `make tracers` installs them."""

import http.server
import os
import sys
import threading
from pathlib import Path

import pytest

# `make test-oldest` names other folders.
TRACERS = Path(sys.prefix, os.environ.get("TRACERS_FOLDER", "tracers"))
needs_tracers = pytest.mark.skipif(not TRACERS.exists(), reason="needs `make tracers`")

# Turns off whatever ddtrace would send or log of its own accord.
QUIET_DDTRACE = {
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "DD_CRASHTRACKING_ENABLED": "false",
    "DD_TRACE_STATS_COMPUTATION_ENABLED": "false",
    "DD_TRACE_STARTUP_LOGS": "false",
}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self._read_body()
        self.server.paths.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_PUT = do_POST

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            self.rfile.read(size + 2)
        self.rfile.readline()

    def log_message(self, *arguments):
        pass


class DdtraceSink(http.server.ThreadingHTTPServer):
    """Takes whatever ddtrace sends, and keeps the paths. `env` points a quiet ddtrace at it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.paths = []
        self.env = QUIET_DDTRACE | {"DD_TRACE_AGENT_URL": f"http://127.0.0.1:{self.server_port}"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
