---
features:
  - |
    The cost of a tick does not grow with idle threads or tasks. ``max_overhead`` (2% of a core)
    lowers the rate to hold a budget, and each upload reports the profiler's own cost.
