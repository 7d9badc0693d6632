---
features:
  - |
    Trio's tasks are sampled, with nurseries as parents and ``to_thread`` as an origin. So are
    pure-Python asyncio tasks, such as nest_asyncio makes.
