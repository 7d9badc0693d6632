features:
  - |
    A request's task that could run, but for its busy event loop, has the label ``loop wait``.
  - |
    The tasks of a request that has outlasted its peers are visited at every tick, however many
    others are busy.
