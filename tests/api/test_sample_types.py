"""Sample types stand in one table, and the rest of the product follows it."""

import ast
import re
import subprocess
import sys

from support import ROOT

from ddprof_native import _native
from ddprof_native._data import keys

NAMES = [name for name, *_ in _native.SAMPLE_TYPES]
HOMES = {ROOT / "src/profile/sample_types.h", ROOT / "ddprof_native/_data/keys.py"}


def strings_in(path):
    """Its string literals, without docstrings and help texts."""
    source = path.read_text()
    if path.suffix != ".py":
        return re.findall(r'"[^"\n]*"|`[^`\n]*`', re.sub(r"(?s)/\*.*?\*/", "", source))
    nodes = list(ast.walk(ast.parse(source)))
    prose = {n.value for n in nodes if isinstance(n, ast.Expr) or getattr(n, "arg", "") == "help"}
    return [str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in prose]


def test_no_other_file_spells_out_a_sample_type():
    paths = [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("ddprof_native/**/*.py")]
    paths += ROOT.glob("ddprof_native/**/*.js")
    assert {p for p in paths if any(n in s for s in strings_in(p) for n in NAMES)} == HOMES


def test_each_constant_names_a_row_of_the_table():
    constants = [name for name in vars(keys) if name.endswith(("_TIME", "_SAMPLES", "_SPACE"))]
    constants += ["LOCK_WAIT", "LOCK_HOLD"]
    assert constants
    assert {getattr(keys, name) for name in constants} <= set(NAMES)


NEW_ROWS = """
import sys
from ddprof_native import _native
_native.SAMPLE_TYPES += (("gpu-space", "bytes", "GPU buffers", True), ("gpu-n", "count", "", True))

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header
from ddprof_native.reports import TextReport

for window in (1, 2):
    header = Header(units={}, start_ns=window, comments=("process=7:a",))
    values = {"cpu-time": 10**9, "gpu-space": window << 20, "gpu-n": window}
    Profile(header, [Sample((Frame("draw"),), values, {})]).save(f"{sys.argv[1]}/{window}.pprof")
Profile.load(sys.argv[1]).replay(report := TextReport())
print(report)
"""


def test_a_new_row_is_saved_merged_and_reported_with_no_other_change(tmp_path):
    text = subprocess.check_output(
        [sys.executable, "-c", NEW_ROWS, tmp_path], text=True, timeout=60
    )
    assert re.findall(r"Total .*", text) == ["Total CPU time: 2.00 s", "Total GPU buffers: 2.0 MiB"]
    assert "\nGPU buffers: 2.0 MiB\n" in text
