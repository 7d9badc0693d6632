"""Importing this module starts a profiler, as DDPROF_NATIVE_ENABLED=1 does.

If that variable is `standby` or off, it has the last word.
"""

from ._runtime import env_switch

env_switch.start()
