"""Records a workload of known truth with ddprof-native, in this process."""

import ddprof_native
from testbed import truth


def samples(profile: ddprof_native.Profile) -> list[truth.Sample]:
    """The threads' samples, in the form that the measures take."""
    return [
        truth.Sample(
            stack=() if "<unreadable>" in names else names,
            wall=sample.values["wall-time"],
            cpu=sample.values["cpu-time"],
            state=str(sample.labels.get("thread state")),
            task=str(sample.labels.get("task name", "")) or None,
        )
        for sample in profile.filter(awaiting=False).samples
        for names in [tuple(frame.name for frame in sample.frames)]
    ]


def record(workload: str, seconds: float, rate: float) -> ddprof_native.Profile:
    """The profile of one run."""
    with ddprof_native.record(rate=rate) as recording:
        truth.WORKLOADS[workload](seconds)
    return recording.profile
