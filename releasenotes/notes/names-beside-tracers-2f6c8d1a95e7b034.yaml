---
upgrade:
  - |
    A service with no name is now named after its AWS Lambda, Google Cloud or Azure function. At
    Datadog, when ddtrace is installed, it gets the name that ddtrace infers. Set
    ``DDPROF_NATIVE_SERVICE`` to keep the script's name.
  - |
    For OTLP and Pyroscope, ``OTEL_SERVICE_NAME`` and ``OTEL_RESOURCE_ATTRIBUTES`` now beat the
    ``DD_*`` variables. ``DDPROF_NATIVE_SERVICE``, ``_ENV`` and ``_VERSION`` beat both.
features:
  - |
    As in ddtrace, ``DD_TRACE_AGENT_HOSTNAME``, ``DD_AGENT_PORT`` and the Agent's
    ``application_monitoring.yaml`` are read, and uploads from Azure App Service have its tags.
