"""Profiles in memory: their model, loading, merging and saving."""
