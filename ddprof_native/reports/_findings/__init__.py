"""Deadlocks, lock contention and exceptions, in rows that the text report and the page share."""
