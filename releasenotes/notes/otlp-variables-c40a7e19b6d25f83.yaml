---
fixes:
  - |
    ``OTEL_SDK_DISABLED=true`` turns OTLP off. ``export=otlp`` with no endpoint sends to
    ``http://localhost:4318``. Any OTLP protocol but ``http/protobuf`` gives a warning, which
    ``OTEL_EXPORTER_OTLP_PROFILES_PROTOCOL=http/protobuf`` silences.
