---
features:
  - |
    A running thread now samples itself from a timer on its own CPU clock, so short calls keep their
    CPU time and their wall time. ``ddprof-native check`` says whether timers are in use.
upgrade:
  - |
    The timers use SIGURG, only on kernels where it cannot interrupt a system call, and give way to
    any other user of that signal. Set ``cpu_timers`` to false to have no signal sent.
  - |
    A sample can now have CPU time and no wall time. Sum each type over the samples, rather than
    comparing the two within one sample.
fixes:
  - |
    Short pool jobs, short-lived threads, hundreds of threads and short requests among long ones now
    get the CPU that their own clocks show, with or without timers.
