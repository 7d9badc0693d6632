features:
  - |
    ``report --format html`` writes one offline page with a flame graph, filters and a timeline of
    threads and tasks. ``diff --format html`` writes a differential flame graph.
