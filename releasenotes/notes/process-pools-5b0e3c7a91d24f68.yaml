features:
  - |
    The jobs of ``ProcessPoolExecutor`` and ``multiprocessing.Pool`` stand on their submitter's
    stack, under ``<process pool>``. They have its task, span, labels, request and endpoint, and the
    new label ``origin process id``. A forked worker no longer shows the frames and the labels of
    the code that happened to start it.
upgrade:
  - |
    ``origin process id`` is now one of the profiler's own labels, so ``labels()`` refuses that key.
    Rename yours if you have one.
