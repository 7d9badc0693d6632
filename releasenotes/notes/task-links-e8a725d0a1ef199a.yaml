---
fixes:
  - |
    Tasks now stand under the one that awaits them through ``as_completed``, an AnyIO task group,
    Starlette's middleware, or a ``TaskGroup`` whose block is still running. Tasks that await each
    other no longer vanish.
