"""The halves of the cases that run in the measured process."""
