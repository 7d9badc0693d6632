---
fixes:
  - |
    On Python 3.11, a pool job much more rarely shows ``<unreadable>`` in place of one of its
    submitter's frames when the program frees unrelated code, as an import or a template does.
