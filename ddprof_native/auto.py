"""Importing this module starts a profiler, as DDPROF_NATIVE_ENABLED=1 does."""

from ._runtime import env_switch

env_switch.start()
