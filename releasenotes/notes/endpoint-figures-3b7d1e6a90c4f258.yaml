---
features:
  - |
    ``Profile.endpoints()`` gives each endpoint's count, total latency, p50, p99 and slowest
    requests, over all the windows and processes that were loaded.
