"""Runs some of CPython's own tests with the profiler off and on, and compares the results.

`cpython_suite.py [TEST...]`. The environment switch also reaches every process that they start.
It is on twice: at 1 kHz, and at the kernel's tick, where even a short process gets CPU timers.
"""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "helpers"))

from locking import deadlocked_stacks
from support import ROOT, clean_env
from timers import KERNEL_HZ, count_signals

from ddprof_native import Profile, _native

SUITES = ["test_asyncio", "test_concurrent_futures", "test_threading", "test_context"]
SUITES += ["test_signal", "test_subprocess", "test_queue", "test_thread", "test_importlib"]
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


def is_same_when_on(off, suites, rate):
    with tempfile.TemporaryDirectory() as folder:
        on = outcomes(
            f"on-{rate}",
            suites,
            DDPROF_NATIVE_ENABLED=1,
            DDPROF_NATIVE_RATE=rate,
            DDPROF_NATIVE_MAX_OVERHEAD=0,
            DDPROF_NATIVE_OUTPUT_PREFIX=f"{folder}/suite",
        )
        signals, deadlocked = [], set()
        for profile in map(Profile.load, Path(folder).glob("*.pprof")):
            signals.append(count_signals(profile))
            deadlocked |= deadlocked_stacks(profile)
    for stack in deadlocked:
        print("reported as deadlocked:", " > ".join(stack))
    different = sorted(name for name in off | on if off.get(name) != on.get(name))
    for name in different:
        print(f"{name}: {off.get(name, 'not run')} when off, {on.get(name, 'not run')} when on")
    print(
        f"At {rate} Hz: {len(off) - 1} tests, {len(different)} differences, {len(signals)} "
        f"profiles, at least {sum(signals)} timer signals, {len(deadlocked)} deadlocked stacks; "
        f"logs in {LOGS}"
    )
    lacks_timers = rate == KERNEL_HZ and not any(signals) and not _native.find_timer_obstacle()
    return bool(signals) and not different and not deadlocked and not lacks_timers


def main(suites):
    if importlib.util.find_spec("test") is None or not importlib.util.find_spec(
        "test.test_context"
    ):
        sys.exit(f"{sys.executable} was installed without CPython's test package")
    LOGS.mkdir(parents=True, exist_ok=True)
    off = outcomes("off", suites)
    same = [is_same_when_on(off, suites, rate) for rate in sorted({KERNEL_HZ, 1000})]
    sys.exit(not all(same))


if __name__ == "__main__":
    main(sys.argv[1:] or SUITES)
