"""`make bench-reports` and `make bench-page`: what reading a large profile costs."""
