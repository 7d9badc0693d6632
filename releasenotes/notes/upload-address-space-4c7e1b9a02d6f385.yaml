---
fixes:
  - |
    Uploads reserve less address space. Where ``RLIMIT_AS`` is 2 GiB or less they take no ``malloc``
    arena of their own: the profiler sets glibc's ``M_ARENA_MAX`` to 1 for the process.
