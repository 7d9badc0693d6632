---
fixes:
  - |
    Under a seccomp filter, a shortage of processes, memory or descriptors at a start or a fork no
    longer leaves the profiler on its slower reader, or ends sampling. It checks the filter again
    once it can.
