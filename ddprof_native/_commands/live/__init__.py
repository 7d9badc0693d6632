"""The commands that look inside a running process, through its control socket."""
