"""What `ddprof-native run` does inside and after the program that it profiles."""
