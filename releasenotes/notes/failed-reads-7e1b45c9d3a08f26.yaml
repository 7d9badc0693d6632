---
fixes:
  - |
    A read of memory that fails for a passing reason, as after ``os.closerange()`` or when memory
    or descriptors are short, no longer drops a thread or a task, loses a name or ends sampling.
    The threads' time meanwhile goes to ``<unreadable>``.
