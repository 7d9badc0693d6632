---
features:
  - |
    The text report, and so the summary of ``run``, opens with a table of endpoints. It then splits
    each one's latency into CPU and the kinds of waiting, by the application's line, with the slowest
    1% beside the typical request.
fixes:
  - |
    Reports no longer take the functions that SQLAlchemy and attrs generate for the application's.
