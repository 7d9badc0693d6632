---
features:
  - |
    ``ddprof-native run`` covers the program's other Python processes, keeps each file current so
    that a killed program still leaves a profile, and takes ``--memory``.
  - |
    pytest has ``--ddprof``, ``--ddprof-dir``, and the marker ``ddprof_limit(cpu=, loop_stall=,
    alloc=)``, whose failure shows the stack at fault.
  - |
    ``ddprof-native check`` shows the settings in effect and what works on the interpreter. With
    ``--upload`` it tries each destination.
