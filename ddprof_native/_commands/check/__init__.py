"""`ddprof-native check`."""
