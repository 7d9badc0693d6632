---
fixes:
  - |
    A thread that left a ``labels()`` block or a span just as it was sampled no longer has a sample
    inside the block without its labels.
