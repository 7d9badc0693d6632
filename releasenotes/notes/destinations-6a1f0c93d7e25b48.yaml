features:
  - |
    Profiles can go to an OpenTelemetry receiver (``otlp_endpoint``) and to Pyroscope
    (``pyroscope_url``), beside the Datadog Agent and files. Both support HTTPS, proxies and headers.
  - |
    Uploads to Datadog carry the container's id, git tags, process tags and code provenance.
