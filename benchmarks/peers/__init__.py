"""Runs other profilers, for comparison."""
