"""Starts what the environment asks for: the recorder of `run`, a profiler, or standby.

ddprof_native.pth imports this at start-up, under `run` or when a switch is set and not off. `site`
may read that file twice, but an import runs only once.
"""

import _thread
import os

from ._config import process_identity
from ._runtime import env_switch


def _start() -> None:
    is_our_command = process_identity.program_name() in ("ddprof-native", "ddprof_native")
    if env_switch.UNDER_RUN in os.environ:
        try:
            from ._run import in_process

            in_process.start(os.environ[env_switch.UNDER_RUN], is_our_command=is_our_command)
        except Exception as error:
            env_switch.log_failed_start(error)
    elif not is_our_command and env_switch.decide()[0]:
        env_switch.start()


# Each subinterpreter reads .pth files again, but the main one has already decided for the process.
if getattr(_thread, "_is_main_interpreter", lambda: True)():
    _start()
