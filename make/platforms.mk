# The part of the Makefile that tests on other platforms.
