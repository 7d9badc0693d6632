"""The pprof file format."""
