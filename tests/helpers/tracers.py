"""For children that import ddtrace or OpenTelemetry. `make tracers` installs them."""

import sys
from pathlib import Path

import pytest

TRACERS = Path(sys.prefix, "tracers")
needs_tracers = pytest.mark.skipif(not TRACERS.exists(), reason="needs `make tracers`")

# Turns off whatever ddtrace would send or log of its own accord.
QUIET_DDTRACE = {
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "DD_CRASHTRACKING_ENABLED": "false",
    "DD_TRACE_STATS_COMPUTATION_ENABLED": "false",
    "DD_TRACE_STARTUP_LOGS": "false",
}
