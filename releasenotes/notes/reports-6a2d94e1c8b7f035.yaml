features:
  - |
    ``ddprof-native report`` turns profiles into text, speedscope, collapsed stacks or one merged
    pprof, with filters. The text shows pool work and queue time by endpoint, loop stalls, and who
    held the GIL while a thread waited. ``ddprof-native diff`` compares two profiles, and
    ``--fail-above`` makes that a check. See docs/reports.md.
  - |
    ``Profile.load`` and both commands read folders, other languages' pprof files, and ddtrace's,
    which before Python 3.14 need the extra ``zstd``.
