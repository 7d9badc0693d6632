---
features:
  - |
    The HTML report opens with a table of endpoints. Choose one to see its histogram, the parts of its
    latency and its slowest requests. Choose a request to see its timeline and its flame graph. The
    page's address holds the choice, so that a link opens on it.
