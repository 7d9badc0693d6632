---
features:
  - |
    Under gevent and eventlet, each suspended greenlet has awaiting samples with its own labels,
    and one that holds up the hub is a loop stall. SQLAlchemy's greenlets stand on their task's frames.
