fixes:
  - |
    ``setuid`` and its relatives no longer abort the process after a ``capset``, and the profiler's
    threads give up the capabilities that the application gives up.
  - |
    ``os.unshare`` and ``os.setns`` work where they need a process with a single thread.
  - |
    The profiler reserves about 25 MiB of address space where it took 170 MiB, which could cause a
    ``MemoryError`` under ``RLIMIT_AS``.
  - |
    A fork near the recursion limit no longer raises ``RecursionError`` in the child.
  - |
    On 3.13 and 3.14.0, a fork in the child of a thread's fork draws no warning about threads.
