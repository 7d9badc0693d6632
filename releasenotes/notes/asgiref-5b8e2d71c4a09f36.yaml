features:
  - |
    Requests are followed through asgiref, and so through Django. A ``sync_to_async`` function has
    an origin, stitching and queue time on any thread. A coroutine that ``async_to_sync`` runs, and
    its child tasks, stand under the synchronous caller's frames.
