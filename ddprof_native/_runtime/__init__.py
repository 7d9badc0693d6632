"""Starts and stops the profiler in this process."""
