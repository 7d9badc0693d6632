"""Imported by ddprof_native.pth at start-up: under `run`, or when a switch is set and not off.

`site` may read that file twice; an import runs once.
"""

from ._runtime import env_switch

env_switch.start_if_asked()
