---
features:
  - |
    ``ddprof-native dump PID`` shows every thread, task and greenlet of a running process and its
    workers, with their requests, the holders of the locks that they wait for, and any deadlocks.
    ``--json`` gives the same to another program. ``ddprof-native top PID`` is a live view of CPU or
    wall time, by function or by endpoint. Neither needs ptrace rights.
  - |
    The text report and the HTML page show deadlocks, lock contention and exceptions, if the
    profile has any.
