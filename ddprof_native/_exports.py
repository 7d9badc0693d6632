"""Tells the recorder how to reach each destination, and what to say there."""

import os

from ._settings import Settings


def recorder_keywords(settings: Settings, addresses: dict[str, str]) -> dict[str, object]:
    """For this process: a forked child asks again."""
    keywords: dict[str, object] = {}
    if "file" in addresses:
        keywords["output_prefix"] = os.fsencode(addresses["file"])
    if url := addresses.get("datadog"):
        if url.startswith("unix://"):
            keywords["agent_socket"] = os.fsencode(url.removeprefix("unix://"))
            url = "http://localhost"
        keywords["agent_url"] = url
    return keywords
