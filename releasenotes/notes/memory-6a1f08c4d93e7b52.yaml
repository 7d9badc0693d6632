---
features:
  - |
    With ``memory`` on, profiles show allocations and the live heap, with the same stacks and labels
    as time. ``memory_interval`` sets how closely they are sampled.
