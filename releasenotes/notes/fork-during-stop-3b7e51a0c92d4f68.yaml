---
fixes:
  - |
    ``stop()`` no longer raises ``IndexError`` in the child of a signal handler that forked during it.
