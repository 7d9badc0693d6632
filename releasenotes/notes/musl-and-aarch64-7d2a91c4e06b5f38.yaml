---
fixes:
  - |
    With musl, a thread that waits for the GIL has the state ``gil-wait``, and no longer ``blocked``.
    A SIGTERM that reaches a ``vfork()`` child no longer ends its parent.
  - |
    On aarch64, a thread that allocates without the GIL can no longer crash as memory profiling
    starts.
