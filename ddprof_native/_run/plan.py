"""What `ddprof-native run` tells the program's processes, and which file each of them writes."""

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Plan:
    """Travels in one environment variable, so that it reaches children however they are made."""

    def __init__(
        self,
        *,
        first_pid: int,
        path: str,
        output: str,
        stream: str | None,
        since_ns: int,
        sampling: "dict[str, Any]",
        log_level: int,
    ) -> None:
        self.first_pid = first_pid
        self.path = path  # absolute, as the program may change directory
        self.output = output  # as it was typed
        self.stream = stream  # a pipe or device that gets the result; `path` is then temporary
        self.since_ns = since_ns  # by the file system's clock; an older file is another run's
        self.sampling = sampling
        self.log_level = log_level

    def encode(self) -> str:
        """With marshal, as json would be an import that the program did not ask for."""
        return marshal.dumps(vars(self), 2).hex()

    @classmethod
    def decode(cls, text: str) -> "Plan":
        """Undoes encode()."""
        return cls(**marshal.loads(bytes.fromhex(text)))

    def choose_file(self) -> str:
        """Where this process writes. After exec, or once pids wrap, its name is already taken."""
        pid = os.getpid()
        if pid == self.first_pid and not os.path.exists(self.path):
            return os.path.realpath(self.path)
        stem, suffix = os.path.splitext(self.path)
        path, turn = f"{stem}.{pid}{suffix}", 1
        while self.has_written(path):
            turn += 1
            path = f"{stem}.{pid}.{turn}{suffix}"
        return path

    def has_written(self, path: str) -> bool:
        """Whether there is such a file, and it is no older than this run."""
        try:
            return os.stat(path).st_ctime_ns >= self.since_ns
        except OSError:
            return False
