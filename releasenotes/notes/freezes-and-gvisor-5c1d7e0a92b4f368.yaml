---
fixes:
  - |
    Time for which the whole process was frozen, as on AWS Lambda between invocations, is no longer
    charged to the stacks that it was frozen in, and makes no loop stall.
  - |
    Under gVisor, idle threads add little cost, the rate gives way as far as ``max_overhead``
    requires, and short work keeps its share of the CPU.
  - |
    Without CPU timers, a process under a small CPU quota has its CPU in the right functions.
