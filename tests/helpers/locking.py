"""What the tests of locks share: threads that stand at a lock, and what a profile says of them."""

import contextlib
import threading

from sampling import are_asleep, short_names, wait_ticks
from support import TIMEOUT, wait_until

from ddprof_native import record

WAIT, HOLD = "lock-acquire-wait", "lock-release-hold"
UNKNOWN, HANDOVER = "<unknown holder>", "<lock handover>"


def having(profile, sample_type):
    return [sample for sample in profile.samples if sample.values[sample_type]]


def lock_names(profile, sample_type=WAIT):
    return {sample.labels["lock name"] for sample in having(profile, sample_type)}


def functions(profile, sample_type, lock_name=None):
    """Every function in the stacks that have this type."""
    return {
        name
        for sample in having(profile, sample_type)
        if lock_name in (None, sample.labels["lock name"])
        for name in short_names(sample)
    }


def deadlocked_stacks(profile):
    return {tuple(short_names(each)) for each in profile.samples if "deadlock" in each.labels}


@contextlib.contextmanager
def standing(*targets, release):
    """Starts each target once the one before has come to rest. `release` must let them all end."""
    threads = []
    try:
        for target in targets:
            threads.append(threading.Thread(target=target, name=target.__name__, daemon=True))
            threads[-1].start()
            wait_until(lambda: are_asleep(threads[-1:]))
        yield threads
    finally:
        release()
        for thread in threads:
            thread.join(TIMEOUT)


def profile_now(**settings):
    """Of a process in which all but the calling thread stand still."""
    with record(**settings) as recording:
        wait_ticks(recording, 10)
    return recording.profile
