---
features:
  - |
    Samples are linked to the spans of ddtrace 2 and 3, and any ddtrace shares its runtime id.
    AnyIO 3 gives origins, queue time and task groups. ``docs/requests.md`` lists the versions of
    each library that are tested.
  - |
    A message says so if ddtrace's own profiler runs while this one uploads to Datadog.
upgrade:
  - |
    A library that is older than those in ``docs/requests.md`` is left alone, with one message.
    Upgrade asgiref to 3.8 to follow ``async_to_sync()``: older ones had a request's wait counted twice.
fixes:
  - |
    With AnyIO 4.0 and 4.1, a task that waits for its group, as in Starlette's middleware, no longer
    has its wait counted beside its children's.
  - |
    Having this package installed no longer stops pytest 6 from starting.
  - |
    An allocation in a greenlet that has its own context, as in early releases of SQLAlchemy 1.4,
    keeps its task.
