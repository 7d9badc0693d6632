---
fixes:
  - |
    A long ``run``, recording or busy window keeps every endpoint, label and loop stall, and its
    timeline reaches the end. Task names, span ids and timestamps are thinned evenly instead, and a
    sample that lost its task or span has the label ``overflow=identity``.
  - |
    Reports no longer say "Loop stalls: none" where one could have been lost, or count time that
    names no task as one task.
