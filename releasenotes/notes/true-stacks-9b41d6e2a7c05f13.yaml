---
features:
  - |
    Runs on CPython 3.11 to 3.15 and free-threaded 3.14. Stacks are validated, CPU goes only to code
    that was seen running, and a task stands under the tasks that await it. Samples say whether a
    thread runs, waits for the GIL, blocks, collects garbage or handles an exception.
