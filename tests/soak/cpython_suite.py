"""Runs some of CPython's own tests with the profiler off and on at 1 kHz, and compares the results.

`cpython_suite.py [TEST...]`. The environment switch also reaches every process that they start.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "helpers"))

from support import ROOT, clean_env

SUITES = ["test_asyncio", "test_concurrent_futures", "test_threading", "test_context"]
LOGS = ROOT / "build/cpython-suite"


def outcomes(label, suites, **variables):
    report = LOGS / f"{label}.xml"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "test", "-j2", "-W", "--timeout=900", f"--junit-xml={report}"]
    with open(LOGS / f"{label}.log", "w") as log:
        run = subprocess.run(
            [*command, *suites], env=clean_env(**variables), stdout=log, stderr=log
        )
    found = {"(exit status)": run.returncode}
    for case in ElementTree.parse(report).iter("testcase"):
        verdicts = [part.tag for part in case if part.tag in ("failure", "error", "skipped")]
        found[case.get("name")] = verdicts[0] if verdicts else "passed"
    return found


def main(suites):
    if importlib.util.find_spec("test") is None or not importlib.util.find_spec(
        "test.test_context"
    ):
        sys.exit(f"{sys.executable} was installed without CPython's test package")
    LOGS.mkdir(parents=True, exist_ok=True)
    off = outcomes("off", suites)
    with tempfile.TemporaryDirectory() as folder:
        on = outcomes(
            "on",
            suites,
            DDPROF_NATIVE_ENABLED=1,
            DDPROF_NATIVE_RATE=1000,
            DDPROF_NATIVE_MAX_OVERHEAD=0,
            DDPROF_NATIVE_OUTPUT_PREFIX=f"{folder}/suite",
        )
        profiles = len(os.listdir(folder))
    different = sorted(name for name in off | on if off.get(name) != on.get(name))
    for name in different:
        print(f"{name}: {off.get(name, 'not run')} when off, {on.get(name, 'not run')} when on")
    print(
        f"{len(off) - 1} tests, {len(different)} differences, {profiles} profiles; logs in {LOGS}"
    )
    sys.exit(bool(different) or not profiles)


if __name__ == "__main__":
    main(sys.argv[1:] or SUITES)
