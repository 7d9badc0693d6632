"""One module for each command, with `main(parser, arguments)`, which returns the exit status.

`main` describes the command on the parser that it is given, parses the arguments and acts. The
other modules here are helpers of the commands.
"""


class CommandError(Exception):
    """An expected failure. Its message is shown in one line, and the exit status is 2."""
