---
features:
  - |
    With ``exceptions`` on, or ``run --exceptions``, profiles count raised exceptions by type and by
    the stack that raised them. It needs Python 3.12. Datadog, Pyroscope and OpenTelemetry get
    exceptions and lock contention under their own types.
