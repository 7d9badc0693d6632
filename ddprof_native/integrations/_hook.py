"""Puts a native hook on a method that other libraries may wrap too, before us or after."""

from ddprof_native import _native


class MethodHook:
    """One method's hook. Once another wrapper covers it, it can only be made inert."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._owner: type | None = None
        self._hook: _native.SubmitHook | None = None

    def install(self, owner: type) -> None:
        """A covered hook is not revived: whoever covered it may since have thrown it away."""
        self.remove()
        self._owner = owner
        self._hook = _native.SubmitHook(vars(owner)[self._name])
        setattr(owner, self._name, self._hook)

    def remove(self) -> None:
        if self._hook is None:
            return
        self._hook.is_active = False
        if vars(self._owner).get(self._name) is self._hook:
            setattr(self._owner, self._name, self._hook.__wrapped__)
        self._owner = self._hook = None
