"""`make bench`: what profiling costs the application."""
