"""What the benchmarks share: child processes, workloads, clocks, statistics and tables."""
