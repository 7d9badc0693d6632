---
fixes:
  - |
    A fork no longer waits for the search for installed packages to finish. The search stops after
    the package that it is reading, and goes on after the fork.
