# The part of the Makefile that tests against other versions of libraries.
