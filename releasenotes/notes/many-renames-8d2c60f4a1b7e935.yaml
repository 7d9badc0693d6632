---
fixes:
  - |
    When many sleeping threads are renamed at once, their new names show sooner.
