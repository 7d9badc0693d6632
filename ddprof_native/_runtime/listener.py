"""Keeps the control socket open for as long as a profiler, `run` or standby wants it.

There is no lock, for the reason that `lifecycle` gives.
"""

from .. import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# What a client's recordings take from the process's own settings. The newest user decides these,
_FROM_NEWEST = ("rate", "max_frames", "task_markers", "stall_threshold")
# but any user can turn these off, even one that does not want the socket.
_FROM_ALL = ("endpoint_names", "cpu_timers", "timeline", "stitch", "locks")

_users: "dict[object, tuple[dict[str, Any], bool] | None]" = {}  # None while it is removed


def add(user: object, settings: "dict[str, Any]", wants_socket: bool) -> str:
    """`settings` has the sampling keywords. Returns why the socket cannot open, or nothing."""
    _users[user] = ({name: settings[name] for name in _FROM_NEWEST + _FROM_ALL}, wants_socket)
    return _update()


def remove(user: object) -> None:
    """Undoes add(). Safe to repeat, which finishes a call that was interrupted."""
    if user in _users:
        _users[user] = None
        _update()
        _users.pop(user, None)


def forget() -> None:
    """For a forked child, which does not inherit the socket."""
    _users.clear()


def _wanted() -> "dict[str, Any] | None":
    users = [user for user in _users.copy().values() if user is not None]
    if not any(wants_socket for _, wants_socket in users):
        return None
    return users[-1][0] | {name: all(each[name] for each, _ in users) for name in _FROM_ALL}


def _update() -> str:
    while True:
        wanted, problem = _wanted(), ""
        try:
            if wanted is None:
                _native.stop_listening()
            else:
                _native.start_listening(**wanted)
        except RuntimeError as error:
            problem = str(error)
        if wanted == _wanted():
            return problem
