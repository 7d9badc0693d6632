---
features:
  - |
    ``make wheels`` builds wheels that need no compiler, libcurl or protobuf-c.
