---
fixes:
  - |
    A thread that wakes among many idle ones is now seen at once. Short requests in such threads
    lost much of their wall time to the wait before them, most of all on free-threaded builds. So
    did requests that each had a new thread, when about a thousand started in a second.
