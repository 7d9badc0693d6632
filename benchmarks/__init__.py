"""What the profiler costs and how accurate it is. make/bench.mk has the targets."""
