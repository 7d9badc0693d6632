"""What `ddprof-native run` tells the program's processes, and which file each of them writes."""

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Plan:
    """A plan is passed in one environment variable, so it reaches children however they start."""

    def __init__(
        self,
        *,
        first_pid: int,
        path: str,
        output: str,
        stream: str | None,
        since_ns: int,
        sampling: "dict[str, Any]",
        control: bool,
        log_level: int,
    ) -> None:
        self.first_pid = first_pid
        self.path = path  # absolute, as the program may change directory
        self.output = output  # as it was typed
        self.stream = stream  # a pipe or device that gets the result; `path` is then temporary
        self.since_ns = since_ns  # the run's start by the file system's clock
        self.sampling = sampling
        self.control = control
        self.log_level = log_level

    def encode(self) -> str:
        """Uses marshal, as json would be an import that the program did not ask for."""
        return marshal.dumps(vars(self), 2).hex()

    @classmethod
    def decode(cls, text: str) -> "Plan":
        """Undoes encode()."""
        return cls(**marshal.loads(bytes.fromhex(text)))

    def choose_file(self) -> str:
        """This process's file. A counter is added if the name is taken, as after an exec."""
        pid = os.getpid()
        if pid == self.first_pid and not os.path.exists(self.path):
            return os.path.realpath(self.path)
        stem, suffix = os.path.splitext(self.path)
        path, counter = f"{stem}.{pid}{suffix}", 1
        while self.has_written(path):
            counter += 1
            path = f"{stem}.{pid}.{counter}{suffix}"
        return path

    def has_written(self, path: str) -> bool:
        """Whether the file exists and is no older than this run."""
        try:
            return os.stat(path).st_ctime_ns >= self.since_ns
        except OSError:
            return False
