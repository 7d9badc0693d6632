"""One table of `make bench` each, with its method."""
