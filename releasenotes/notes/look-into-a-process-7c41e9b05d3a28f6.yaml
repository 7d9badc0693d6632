---
features:
  - |
    ``ddprof-native record PID`` profiles a running process and its workers at 1 kHz.
    ``DDPROF_NATIVE_ENABLED=standby`` lets a process answer without sampling in between, and
    ``ddprof-native attach PID`` starts that from outside on Python 3.14 and later.
upgrade:
  - |
    A profiler has one more thread, and a local socket that serves only the process's own user and
    root. ``control=False`` turns both off.
