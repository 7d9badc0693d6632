---
fixes:
  - |
    Short requests get their true waiting time beside many idle tasks. Time that is only estimated
    has no task, span or timestamp, so under load the total for one task or span is a lower bound.
