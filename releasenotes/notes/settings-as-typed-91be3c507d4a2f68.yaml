---
upgrade:
  - |
    ``DD_TAGS`` and ``DD_PROFILING_TAGS`` are now read exactly as ddtrace reads them, so write
    ``a:1`` for ``a=1``. A setting's ``DD_*`` switch is false for any word that ddtrace takes as
    false, including ``auto``.
  - |
    A rate, count, size or number of milliseconds that is written like ``1.000`` is refused, as it
    may mean a thousand. Write ``1000`` or ``1.0``.
fixes:
  - |
    A warning names the cause when part of a list of tags or headers is dropped, when two items seem
    to run together, or when a value holds a comment. A range is given in its variable's own unit.
