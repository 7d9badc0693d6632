---
features:
  - |
    ``endpoint_names=False``, or ``DD_PROFILING_ENDPOINT_COLLECTION_ENABLED=false``, keeps the names
    of endpoints out of every profile and upload.
