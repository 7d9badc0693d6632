"""Links each job of a ThreadPoolExecutor to the task that submitted it."""

from ddprof_native.integrations._hook import MethodHook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_submit = MethodHook("submit")


def attach(thread_module: "Any") -> None:
    _submit.install(thread_module.ThreadPoolExecutor)


def detach() -> None:
    _submit.remove()
