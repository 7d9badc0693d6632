# The part of the Makefile that tests against real backends.
