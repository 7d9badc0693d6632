---
features:
  - |
    Profiles name contended locks, who waited for them and who held them, in the sample types
    ``lock-acquire-wait`` and ``lock-release-hold``. A deadlock gets the label ``deadlock``, and is
    said once on stderr. ``locks=False`` turns this off.
upgrade:
  - |
    ``lock name``, ``deadlock`` and ``exception type`` are built-in labels, so ``labels()`` raises
    ``ValueError`` for those keys. Rename any such label of your own.
  - |
    Profiles have two more sample types by default. Code that takes a type by its position from the
    end should use its name.
