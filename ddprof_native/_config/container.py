"""Finds which container this process is in, for the Datadog Agent and OpenTelemetry."""

import os

from .parsers import HEX_DIGITS

CGROUP_FILE = "/proc/self/cgroup"
CGROUP_NAMESPACE = "/proc/self/ns/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"

_HOST_NAMESPACE_INODE = 0xEFFFFFFB
# The ids of Docker or containerd, of a Kubernetes pod, and of Cloud Foundry. An x is a hex digit.
_ID_SHAPES = ("x" * 64, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", "xxxxxxxx-xxxx-xxxx-xxxx-xxxx")


def container_id() -> str | None:
    """The id that ends the path of one of our cgroups. A private cgroup namespace hides it."""
    return next(filter(None, (_id_in(path) for _, path in _cgroups())), None)


def datadog_headers() -> dict[str, str]:
    """The headers by which the Agent finds the container's tags."""
    if found := container_id():
        return {"Datadog-Container-ID": found, "Datadog-Entity-ID": f"ci-{found}"}
    inode = _cgroup_inode()
    return {"Datadog-Entity-ID": f"in-{inode}"} if inode else {}


def _cgroups() -> list[tuple[str, str]]:
    try:
        with open(CGROUP_FILE, "rb") as file:
            lines = os.fsdecode(file.read(1 << 16)).splitlines()
    except OSError:
        return []
    fields = (line.split(":", 2) for line in lines)
    return [(each[1], each[2].strip()) for each in fields if len(each) == 3]


def _id_in(path: str) -> str | None:
    before, scope, after = path.rpartition(".scope/")
    path = before if scope and "/" not in after else path.removesuffix(".scope")
    shape = "".join("x" if char in HEX_DIGITS else char for char in path).replace("_", "-")
    task_number = path[len(path.rstrip("0123456789")) :]  # as on ECS Fargate
    shapes = (*_ID_SHAPES, f"{'x' * 32}-{'x' * len(task_number)}") if task_number else _ID_SHAPES
    for each in shapes:
        if shape.endswith(each) and "x" not in path[-len(each) :]:
            return path[-len(each) :]
    return None


def _cgroup_inode() -> int | None:
    groups = _cgroups()
    folders = [f"memory/{path}" for names, path in groups if "memory" in names.split(",")]
    folders += [path for names, path in groups if not names]
    if _inode(CGROUP_NAMESPACE) in (None, _HOST_NAMESPACE_INODE):
        return None
    return next(filter(None, (_inode(f"{CGROUP_ROOT}/{folder}") for folder in folders)), None)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
