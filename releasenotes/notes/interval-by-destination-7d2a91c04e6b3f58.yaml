---
upgrade:
  - |
    ``upload_interval`` now defaults to 15 seconds when Pyroscope or OTLP is a destination, so that
    Grafana's CPU graph reads in true cores. Set it to 60 to keep the earlier default.
fixes:
  - |
    With Pyroscope, which refuses profiles that are an hour old, an ``upload_interval`` over 30
    minutes gives a warning and is shortened to 30 minutes.
