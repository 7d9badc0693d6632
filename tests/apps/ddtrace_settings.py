"""Reads cases as JSON, and prints what the real ddtrace's settings are in each.

It only builds objects of settings. The tracer keeps the address that it was imported with.
"""

import json
import os
import sys

from ddtrace.internal.native import get_configuration_from_disk
from ddtrace.internal.settings import _inferred_base_service
from ddtrace.internal.settings._agent import AgentConfig
from ddtrace.internal.settings._config import Config
from ddtrace.internal.settings.profiling import ProfilingConfig


def names():
    _inferred_base_service.CACHE.clear()
    config = Config()
    return {"service": config.service, "env": config.env, "version": config.version}


def profiling():
    config = ProfilingConfig()
    return {
        "tags": config.tags,
        "timeline": config.timeline_enabled,
        "code_provenance": config.code_provenance,
        "memory": config.memory.enabled,
        "endpoint_names": config.endpoint_collection,
        "upload_interval": config.upload_interval,
    }


QUESTIONS = {
    "names": names,
    "profiling": profiling,
    "agent_url": lambda: AgentConfig().trace_agent_url,
    "file": lambda: get_configuration_from_disk()[1],
}


def answer(case):
    os.environ.clear()
    os.environ.update(quiet | case["environ"])
    sys.argv = case.get("argv", ["-c"])
    return QUESTIONS[case["question"]]()


at_import = dict(os.environ)
quiet = {name: value for name, value in at_import.items() if name != "DD_TRACE_AGENT_URL"}
try:
    print(json.dumps([answer(case) for case in json.load(sys.stdin)]))
finally:
    os.environ.clear()
    os.environ.update(at_import)
