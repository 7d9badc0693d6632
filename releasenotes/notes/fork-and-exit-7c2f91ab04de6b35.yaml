features:
  - |
    A forked child restarts the profiler by itself, under its own identity, also when the fork
    comes from C. A multiprocessing worker sends its last window as it ends, and so does a process
    that leaves by C's ``exit()``.
  - |
    The setting ``flush_on_sigterm`` sends the open window at SIGTERM, and then lets the signal do
    what it would have done.
