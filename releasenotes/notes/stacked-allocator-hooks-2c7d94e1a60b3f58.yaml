---
fixes:
  - |
    With ``memory`` on, a second copy of the package, or another library's allocator hook that
    refuses or caches blocks, no longer hangs or crashes the process at a restart or a fork. Two
    copies each get a correct memory profile.
