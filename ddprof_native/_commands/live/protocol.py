"""One session with a process's control socket. src/control/protocol.h describes the bytes."""

import errno
import os
import socket
import struct
import time
from collections.abc import Iterator
from typing import Self

from .. import CommandError
from . import processes

HELLO, DUMP, RECORD, WATCH = 1, 2, 3, 4
WINDOW, CHECKPOINT, LAST, FAILED = 1, 2, 3, 4
MAX_SECONDS = 600

_VERSION = 1
_RESUME, _FINISH = 1, 2
_OK, _REFUSED, _MALFORMED, _OTHER_VERSION, _BUSY, _EXPIRED = range(1, 7)
_REQUEST = struct.Struct("<6sBB8sII")
_HEADER = struct.Struct("<BI")
_CREDENTIALS = struct.Struct("iII")

_MAX_MESSAGE = 256 << 20
_PATIENCE = 5.0  # seconds; the process keeps a session for as long
_POLL = 0.05  # between looks at what other threads have asked for
_RETRY = 0.002

_FAILURES = {
    errno.EPERM: "a sandbox does not let it read its own memory",
    errno.EAGAIN: "it may not start another thread; raise its limit on threads",
    errno.EUSERS: "it has 32 recordings running; try again when one has ended",
    errno.ECANCELED: "it forks too often for a dump of that size; try `ddprof-native record`",
    errno.EFBIG: "the profile is over 64 MiB; ask for a shorter one",
}


class NotListeningError(CommandError):
    """The process has no socket, or none any more."""


class ExpiredError(CommandError):
    """The process gave up a session, as its client was away for too long."""


def _connect_to(name: str, target: processes.Status) -> socket.socket | None:
    """Any process can take any name, so the kernel is asked whose socket this is."""
    try:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    except OSError as error:
        raise CommandError(f"cannot open a Unix socket: {error.strerror}") from None
    try:
        connection.connect("\0" + name)
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, user, _ = _CREDENTIALS.unpack(peer)
        # The user too, as a socket outlives the process that made it, whose id is then reused.
        if pid == target.pid and user in (0, *target.users):
            connection.settimeout(_POLL)
            return connection
    except OSError:
        pass
    connection.close()
    return None


def _connect(target: processes.Status, *, searches: bool) -> socket.socket | None:
    name = f"ddprof-native/{target.inner_pid}"
    connection = _connect_to(name, target)
    if connection is None and searches:
        others = (_connect_to(other, target) for other in processes.socket_names(f"{name}/"))
        return next(filter(None, others), None)
    return connection


class Session:
    """A request and its answers. It connects again whenever a fork has ended the connection.

    Every failure is a CommandError. Any thread may call finish() and cancel(), and so may a signal
    handler.
    """

    def __init__(self, pid: int, kind: int, seconds: float = 0) -> None:
        self.pid = pid
        self._kind = kind
        self._seconds = seconds
        self._token = os.urandom(8)
        self._socket: socket.socket | None = None
        self._has_begun = False
        self._finishes = self._has_sent_finish = self._is_cancelled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._disconnect()

    def finish(self) -> None:
        """Asks for the last message now."""
        self._finishes = True

    def cancel(self) -> None:
        """Has the thread that is waiting for the process raise CommandError."""
        self._is_cancelled = True

    def open(self, wait: float = _PATIENCE) -> None:
        """Sends the request. It waits that many seconds for a socket to appear."""
        self._disconnect()
        start = seen_at = time.monotonic()
        attempts = 0
        while True:
            target = self._target()
            # A search reads a line for each socket on the machine.
            self._socket = _connect(target, searches=attempts % 8 == 0)
            attempts += 1
            if self._socket is not None:
                status = self._ask(start + _PATIENCE)
                if status == _OK:
                    self._has_begun = True
                    return
                self._disconnect()
                seen_at, wait = time.monotonic(), _PATIENCE
                if status == _BUSY and (self._kind == DUMP or self._has_begun):
                    time.sleep(_POLL)
                elif status is not None:
                    raise self._refusal(status)
                if seen_at > start + _PATIENCE:
                    raise self._silence()
            elif time.monotonic() >= seen_at + wait:
                raise NotListeningError(f"process {self.pid} has stopped listening")
            time.sleep(_RETRY)

    def messages(self) -> Iterator[tuple[int, bytes]]:
        """Yields the kind and content of each message, up to the one that is LAST."""
        if not self._has_begun:
            self.open()
        kind = 0
        deadline = time.monotonic() + self._seconds + (60 if self._seconds else 20)
        while kind != LAST:
            kind, size = _HEADER.unpack(self._read(_HEADER.size, deadline))
            if not WINDOW <= kind <= FAILED or not 0 < size <= _MAX_MESSAGE:
                raise self._refusal(_MALFORMED)
            content = self._read(size, deadline)
            if kind == FAILED:
                cause = _FAILURES.get(content[0]) or os.strerror(content[0])
                raise CommandError(f"process {self.pid} could not answer: {cause}")
            yield kind, content

    def _target(self) -> processes.Status:
        target = processes.status(self.pid)
        if self._is_cancelled:
            raise CommandError(f"gave up waiting for process {self.pid}")
        if target is None:
            raise NotListeningError(f"process {self.pid} has ended")
        return target

    def _send_request(self, connection: socket.socket) -> None:
        self._has_sent_finish = self._finishes
        flags = _RESUME * self._has_begun | _FINISH * self._has_sent_finish
        milliseconds = round(self._seconds * 1000)
        request = _REQUEST.pack(b"ddprof", _VERSION, self._kind, self._token, milliseconds, flags)
        try:
            connection.sendall(request, socket.MSG_NOSIGNAL)
        except OSError:  # what it said before it closed the connection can still be read
            pass

    def _ask(self, deadline: float) -> int | None:
        """The status, or None if the connection ended first."""
        assert self._socket is not None
        self._send_request(self._socket)
        answer = self._receive(1, deadline)
        return answer[0] if answer else None

    def _receive(self, most: int, deadline: float) -> bytes:
        """Empty once the connection has ended."""
        assert self._socket is not None
        while not self._is_cancelled:
            if self._finishes and not self._has_sent_finish:
                self._send_request(self._socket)
            try:
                return self._socket.recv(min(most, 1 << 20))
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise self._silence() from None
            except OSError:
                break
        return b""

    def _read(self, size: int, deadline: float) -> bytes:
        content = bytearray()
        while len(content) < size:
            if chunk := self._receive(size - len(content), deadline):
                content += chunk
            else:
                self.open()
        return bytes(content)

    def _disconnect(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _silence(self) -> CommandError:
        return CommandError(
            f"process {self.pid} does not answer; if it is stopped or frozen, let it go on, "
            "and otherwise try again"
        )

    def _refusal(self, status: int) -> CommandError:
        process = f"process {self.pid}"
        if status == _REFUSED:
            return CommandError(
                f"{process} answers only its own user and root; run this as one of those, "
                "in the same user namespace"
            )
        if status == _BUSY:
            return CommandError(f"{process} has too many clients; try again when one has ended")
        if status == _EXPIRED:
            return ExpiredError(f"{process} gave up waiting for this command; run it again")
        return CommandError(
            f"{process} has another version of ddprof-native; run the command that came with it"
        )
