"""Keeps a loopback HTTP server saturated, at little cost to the client."""

import contextlib
import socket
from collections.abc import Callable, Iterator, Sequence

from benchmarks.harness import subprocesses


class Connection:
    """A keep-alive connection with one request in flight at most."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), subprocesses.TIMEOUT)
        self._replies = self._socket.makefile("rb")

    def send(self, path: str) -> None:
        """Sends a GET."""
        self._socket.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    def receive(self) -> bytes:
        """Reads a reply, and returns its body. Raises Failed unless it is a success."""
        if b" 200 " not in (status := self._replies.readline()):
            raise subprocesses.Failed(f"the service answered {status!r}")
        length = 0
        while line := self._replies.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        return self._replies.read(length)

    def close(self) -> None:
        """Hangs up."""
        self._replies.close()
        self._socket.close()


@contextlib.contextmanager
def clients(port: int, paths: Sequence[str]) -> Iterator[Callable[[], None]]:
    """One client for each path. The function that it gives completes a request of each."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(contextlib.closing(Connection(port))) for _ in paths]
        pairs = list(zip(connections, paths, strict=True))

        def one_round() -> None:
            for connection, path in pairs:
                connection.receive()
                connection.send(path)

        for connection, path in pairs:
            connection.send(path)
        yield one_round
