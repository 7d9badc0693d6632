features:
  - |
    A job's samples stand under the stack that submitted it, past ``<executor>``, in a
    ``ThreadPoolExecutor`` and in AnyIO's worker threads. ``stitch=False`` turns this off.
  - |
    A task that awaits a job which has not started ends in ``<executor queue>``.
  - |
    Samples carry the current span of OpenTelemetry, of ddtrace, or of ``set_trace_context()``.
  - |
    ``labels()`` adds the application's own labels to a task, its children and its jobs.
  - |
    The samples of a loop step that outlasts ``stall_threshold`` have the label ``loop stall``.
