features:
  - |
    Profiles can go to an OpenTelemetry receiver (``otlp_endpoint``) and to Pyroscope
    (``pyroscope_url``), beside the Datadog Agent and files. Both support HTTPS, proxies and headers.
  - |
    Uploads to Datadog carry the container's id, git tags, process tags and code provenance.
fixes:
  - |
    An upload to a host name or over HTTPS no longer reads the environment while the application may
    be changing it, and a disk that hangs no longer holds up the other destinations.
