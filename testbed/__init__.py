"""What both the tests and the benchmarks use: workloads of known truth, and a browser."""
