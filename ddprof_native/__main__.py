"""`python -m ddprof_native`, which is the `ddprof-native` command."""

import sys

from ._commands.main import main

if __name__ == "__main__":
    sys.exit(main())
