"""What /proc says about other processes."""

import os
import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    """The fields of a process's status file that a client needs."""

    state: str  # a letter, as in `ps`
    pid: int  # of the process, where the number that was given is a thread's
    inner_pid: int  # as the process itself sees it, in its own PID namespace
    users: tuple[int, ...]  # real, effective and saved


def _read(pid: int | str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def status(pid: int) -> Status | None:
    """None if there is no such process, or if it has ended and not yet been waited for."""
    try:
        lines = _read(pid, "status").split(b"\n")
    except OSError:
        return None
    fields = {key: value.split() for key, _, value in (line.partition(b":") for line in lines)}
    state = fields[b"State"][0].decode()
    if state in "ZX":
        return None
    ids = fields.get(b"NStgid") or fields[b"Tgid"]
    return Status(state, int(ids[0]), int(ids[-1]), tuple(map(int, fields[b"Uid"][:3])))


def command(pid: int) -> str:
    """Its command line, which may hold any character. Empty if it has gone."""
    try:
        words = os.fsdecode(_read(pid, "cmdline")).rstrip("\0 ").split("\0")
    except OSError:
        return ""
    # A server that has set its own title has one word, with spaces in it.
    return words[0] if len(words) == 1 else shlex.join(words)


def maps(pid: int) -> bytes | None:
    """Its list of mapped files, or None if we may not read that."""
    try:
        return _read(pid, "maps")
    except OSError:
        return None


def family(pid: int) -> list[int]:
    """The process and then its descendants, parents before children. It leaves out this one."""
    children: dict[int, list[int]] = {}
    for child in sorted(map(int, filter(str.isdigit, os.listdir("/proc")))):
        try:
            parent = int(_read(child, "stat").rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if child != os.getpid():
            children.setdefault(parent, []).append(child)
    found = [pid]
    for parent in found:
        found += children.pop(parent, [])
    return found


def is_in_other_network(pid: int) -> bool:
    """Whether it is known to have another network namespace, and so other abstract sockets."""
    try:
        return os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
    except OSError:
        return False


def socket_names(prefix: str) -> list[str]:
    """The abstract Unix sockets of our network namespace whose names begin so."""
    try:
        words = _read("self", "net/unix").split()
    except OSError:
        return []
    start = b"@" + prefix.encode()
    return sorted({os.fsdecode(word[1:]) for word in words if word.startswith(start)})
