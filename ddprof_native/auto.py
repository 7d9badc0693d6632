"""Importing this module starts a profiler, as DDPROF_NATIVE_ENABLED=1 does."""

from . import _switch

_switch.start()
