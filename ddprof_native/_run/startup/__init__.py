"""A folder for PYTHONPATH, through which `run` gets in where python reads no .pth file of ours."""
