---
fixes:
  - |
    With an ``upload_interval`` of up to two minutes, Pyroscope gets a profile for every 15 seconds,
    so that Grafana's graphs read in true cores.
  - |
    Uploads to Pyroscope keep to its default rate limit. One that meets the limit all the same is
    repeated, also at exit, without the profiles that the server has taken.
