"""What the tests of raised exceptions share."""

import sys
from collections import Counter

import pytest

from ddprof_native import record

COLUMN = "exception-samples"
NEEDS_MONITORING = [
    pytest.mark.interpreter,
    pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring"),
    pytest.mark.usefixtures("no_garbage"),
]


def fail(times=1, kind=KeyError):
    for _ in range(times):
        try:
            raise kind
        except kind:
            pass


def profile_of(work, **settings):
    with record(**{"exceptions": True} | settings) as recording:
        work()
    return recording.profile


def counts(profile, key):
    found = Counter()
    for sample in profile.samples:
        if sample.values[COLUMN]:
            found[key(sample)] += sample.values[COLUMN]
    return found


def by_label(profile, label="exception type"):
    return counts(profile, lambda sample: sample.labels.get(label))
