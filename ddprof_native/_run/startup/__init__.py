"""`run` puts this folder on PYTHONPATH when python does not read ddprof_native.pth."""
