---
features:
  - |
    Samples the wall and CPU time of threads and asyncio tasks, from a thread that never takes the
    GIL. Work in a ``ThreadPoolExecutor`` carries the id and name of the task that submitted it.
  - |
    Sends pprof to a Datadog Agent, over TCP or a Unix socket, or writes it to files. Start it with
    ``DDPROF_NATIVE_ENABLED=1``, ``import ddprof_native.auto`` or ``Profiler().start()``.
  - |
    ``ddprof-native run``, ``record()``, ``Profile`` and the pytest fixtures ``ddprof`` and
    ``ddprof_agent`` record and read profiles with no Agent.
