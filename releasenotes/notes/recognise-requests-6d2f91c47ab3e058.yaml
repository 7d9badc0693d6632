---
features:
  - |
    The requests of Starlette, FastAPI, Django, Flask and aiohttp are recognised with no tracer and
    no change to the code. Each is counted and timed, and its samples get the labels
    ``trace endpoint`` and ``request id``. ``requests=False`` turns this off.
