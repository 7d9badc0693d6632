---
upgrade:
  - |
    ``upload_interval`` now defaults to 15 seconds when Pyroscope or OTLP is a destination, so that
    Grafana's CPU graph reads in true cores. Set it to 60 to keep the earlier default.
