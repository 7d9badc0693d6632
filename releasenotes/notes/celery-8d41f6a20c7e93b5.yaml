features:
  - |
    Each run of a Celery task is a request that is named after the task, and has the ids and the
    labels of the code that published it. These travel in the header ``ddprof_native_origin``, so
    the broker stores them. ``requests=False`` turns off both.
