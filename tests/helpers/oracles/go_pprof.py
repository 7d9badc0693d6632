"""Reads a profile with `go tool pprof`."""

import re
import shutil

from support import ROOT, run

GO = shutil.which("go") or ROOT / ".envs/go/bin/go"


def go_total(sample_type, *arguments):
    """The sum of the samples that pass pprof's filters, in nanoseconds, bytes or as a count."""
    unit = {"time": "ns", "space": "B"}.get(re.split("[-_]", sample_type)[-1], "count")
    options = ("-top", "-nodefraction=0", f"-sample_index={sample_type}", f"-unit={unit}")
    output = run(GO, "tool", "pprof", "-symbolize=none", *options, *arguments, timeout=900).stdout
    return int(re.search(r"accounting for (\d+)", output)[1])
