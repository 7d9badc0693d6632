---
features:
  - |
    Grafana shows a request's flame graph under its span. While profiles go to Pyroscope,
    OpenTelemetry's local root spans get the attribute ``pyroscope.profile.id``. A task or a job
    that outlives its OpenTelemetry span counts for the local root, while that is open.
  - |
    Pyroscope 2.2 and later get the label ``trace_id``. The profiler asks the server for its version.
upgrade:
  - |
    In Pyroscope, ``span_id`` is now the id of the local root span, not of the innermost one.
    Query by the root's id.
