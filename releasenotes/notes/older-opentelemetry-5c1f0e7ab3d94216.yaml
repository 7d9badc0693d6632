---
fixes:
  - |
    Samples are linked to spans with OpenTelemetry's API before 1.25 too.
