upgrade:
  - |
    ``flush_on_sigterm`` is now true by default, so you can remove it from your settings. Set it to
    false to have the profiler leave SIGTERM alone. A handler in Python now runs at once, and the
    window is sent when the process really ends.
  - |
    An exit or ``stop()`` now waits at most 4 s for a server, unless ``upload_timeout`` is set. Set
    it to ``10s`` to keep the longer wait. Ctrl-C ends the wait.
features:
  - |
    The last window is also sent at ``os._exit`` and ``os.exec*``, and before a SIGTERM handler in
    C. The workers of Celery, ``with Pool()``, uvicorn and PyTorch's data loaders need no setting.
  - |
    The file destination keeps the open window in a file that ends in ``.partial``, so a process
    that is killed loses at most five seconds. ``report`` and ``Profile.load`` read it from the folder.
fixes:
  - |
    A SIGTERM that arrives inside ``malloc`` no longer hangs the process until the timeout.
  - |
    Under ``run``, a pending timer no longer replaces the status of ``os._exit``.
