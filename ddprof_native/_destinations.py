"""Decides where a profiler's windows go."""

import os

from ._settings import DEFAULT, KEYWORD, Settings

AGENT_SOCKET = "/var/run/datadog/apm.socket"
AGENT_URL = "http://localhost:8126"


def choose(settings: Settings) -> dict[str, str | bytes]:
    """The recorder's address keywords. Adds to the settings' warnings, or raises ValueError."""
    values, sources = settings.values, settings.sources
    export = values["export"] or _implied_export(sources)
    addresses: dict[str, str | bytes] = {}

    if "file" in export and values["output_prefix"]:
        addresses["output_prefix"] = os.fsencode(values["output_prefix"])
    elif "file" in export and sources["output_prefix"] == DEFAULT:
        if sources["export"] == KEYWORD:
            raise ValueError("export names file, which needs an output_prefix")
        settings.warnings.append(
            f"{sources['export']} names file, which needs an output prefix; that destination is off"
        )

    url = _default_agent() if sources["agent_url"] == DEFAULT else values["agent_url"]
    if "datadog" in export and url:
        if url.startswith("unix://"):
            addresses["agent_socket"] = os.fsencode(url.removeprefix("unix://"))
            url = "http://localhost"
        addresses["agent_url"] = url
    return addresses


def _implied_export(sources: dict[str, str]) -> set[str]:
    if sources["output_prefix"] == DEFAULT:
        return {"datadog"}
    # DD_* addresses are often set for a whole fleet, for the tracer's sake.
    if sources["agent_url"] == DEFAULT or sources["agent_url"].startswith("DD_"):
        return {"file"}
    return {"datadog", "file"}


def _default_agent() -> str:
    return f"unix://{AGENT_SOCKET}" if os.path.exists(AGENT_SOCKET) else AGENT_URL
