import gc
import os

import pytest

pytest.register_assert_rewrite(
    "listening", "oracles", "otlp_values", "reporting", "sampling", "support"
)

from reporting import command  # noqa: E402, F401
from support import is_setting  # noqa: E402

pytest_plugins = ["scheduling"]
collect_ignore = ["backends"]  # `make backends` builds what they need, and names their files


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in list(filter(is_setting, os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def no_garbage():
    """The tasks that earlier tests abandoned raise exceptions when they are collected."""
    gc.collect()
    gc.collect()  # for what their finalizers let go of
