fixes:
  - |
    A task's wait now lies on the timeline where it happened. It used to be shifted later by the
    length of the step that followed it.
