"""Where `make backends-build` puts the real parts, and how one is run."""

import contextlib
import subprocess

from support import ROOT, wait_until

PARTS = ROOT / ".envs/backends"


@contextlib.contextmanager
def running(part, *arguments, folder):
    """Gives a function that waits until `find`, given the part's "out" or "err", returns a value.

    The part gets no environment, so no proxy or setting of the shell's can redirect it.
    """
    with open(folder / "out", "w") as out, open(folder / "err", "w") as err:
        command = [PARTS / part / part, *arguments]
        process = subprocess.Popen(command, env={}, stdout=out, stderr=err)

    def wait_for(stream, find):
        def found():
            assert process.poll() is None, (folder / "err").read_text()
            return find((folder / stream).read_text())

        return wait_until(found)

    try:
        yield wait_for
    finally:
        process.kill()
        process.wait()
