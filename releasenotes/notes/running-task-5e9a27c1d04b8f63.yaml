---
fixes:
  - |
    A task in the middle of a long step no longer gains ``<unreadable>`` awaiting time when a read
    of its stack is cut short.
