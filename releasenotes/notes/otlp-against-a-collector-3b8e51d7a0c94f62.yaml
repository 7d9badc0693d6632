---
fixes:
  - |
    A large window goes to OpenTelemetry in several requests. A Collector refused one of over
    20 MiB, and Pyroscope one of over 16,000 samples.
  - |
    In OTLP, columns count from 1, and ``samples`` times its period is the CPU time.
  - |
    With libcurl 8.23, a child that is forked during an upload no longer inherits a descriptor.
  - |
    A server that hangs up after a TLS 1.3 handshake gives a message about client certificates.
