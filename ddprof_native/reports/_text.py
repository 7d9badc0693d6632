"""The text report."""

from .._profile import Profile
from ._summary import Summary


def summary(profile: Profile, *, colour: bool = False) -> str:
    """The report that `run` ends with."""
    collector = Summary()
    profile.replay(collector)
    return collector.render()
