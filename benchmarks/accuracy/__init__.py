"""`make accuracy`: profiles beside the truth."""
