"""Profiles a program in a new interpreter, for libraries that change their process for good."""

import json
import textwrap
from dataclasses import dataclass

from sampling import wall
from support import WITH_HELPERS, run_python

from ddprof_native import Profile

_NO_GIL_WARNING = {"PYTHONWARNINGS": "ignore:The global interpreter lock"}  # gevent needs it
_IMPORTS = """
import json, sys, time
import ddprof_native
from sampling import Timed, after_ticks, burn_ticks, until_sampled
from support import burn, until
facts = {}
"""
_SAVE = """
timed.profile.save(sys.argv[1])
print(json.dumps([timed.least_ns, timed.most_ns, facts]))
"""


@dataclass
class Observed:
    profile: Profile
    least_ns: int
    most_ns: int
    facts: dict

    def check_lasts_throughout(self, profile, copies=1):
        assert 0.98 * self.least_ns <= wall(profile) / copies <= 1.02 * self.most_ns


def observe(folder, source, first=""):
    """The source leaves a finished Timed() in `timed`, and may put more in the dict `facts`."""
    script, saved = folder / "program.py", folder / "program.pprof"
    script.write_text(first + _IMPORTS + textwrap.dedent(source) + _SAVE)
    result = run_python(script, saved, env=WITH_HELPERS | _NO_GIL_WARNING)
    assert result.stderr == ""
    return Observed(Profile.load(saved), *json.loads(result.stdout))


def own_chains(profile):
    """The stacks, as the names of the program's own frames and of markers."""
    return {
        tuple(
            frame.name.rpartition(".")[2]
            for frame in sample.frames
            if frame.file.endswith("program.py") or frame.name in ("<unreadable>", "<overflow>")
        )
        for sample in profile.samples
    }
