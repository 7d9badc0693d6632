"""Prints the summary at the end of `ddprof-native run`. It runs in a separate interpreter."""

import glob
import os
import re
import shlex
import shutil
import sys

from .._data.profile import Profile
from .._run.plan import Plan
from ..reports._terminal import escape_controls, for_locale, wants_colour
from ..reports._text.report import TextReport

_MAX_LISTED_FILES = 3


def main(encoded_plan: str) -> None:
    """Exits at once afterwards, and with no traceback at Ctrl-C. Nothing reads its status."""
    try:
        plan = Plan.decode(encoded_plan)
        try:
            text = _summarise(plan)
        except Exception as error:
            text = escape_controls(f"ddprof-native: no summary of {plan.output}: {error}") + "\n"
        finally:
            if plan.stream:
                shutil.rmtree(os.path.dirname(plan.path), ignore_errors=True)
        sys.stderr.write(text)
        sys.stderr.flush()
    finally:
        os._exit(0)


def _summarise(plan: Plan) -> str:
    others = _files_of_other_processes(plan)
    profile = Profile.load(plan.path, *others)
    wrote = f"Wrote {plan.output}"
    if plan.stream:
        profile.save(plan.stream)
        lines = [f"{wrote}."]
    else:
        if others:
            wrote += f", and {len(others)} more for other processes"
        lines = [f"{wrote}. To explore the profile:", f"  {_next_command(plan, others)}"]
    report = TextReport(colour=wants_colour(2))
    profile.replay(report)
    return "\n".join(["", for_locale(str(report)), *map(escape_controls, lines), ""])


def _around_pid(path: str) -> tuple[str, str]:
    """The parts before and after the pid in the name of another process's file."""
    stem, suffix = os.path.splitext(path)
    return f"{stem}.", suffix


def _glob_matches(plan: Plan) -> list[str]:
    before, after = map(glob.escape, _around_pid(plan.path))
    return sorted(glob.glob(f"{before}[0-9]*{after}"))


def _files_of_other_processes(plan: Plan) -> list[str]:
    before, after = map(re.escape, _around_pid(plan.path))
    ours = re.compile(rf"{before}\d+(\.\d+)?{after}")
    return [path for path in _glob_matches(plan) if ours.fullmatch(path) and plan.has_written(path)]


def _next_command(plan: Plan, others: list[str]) -> str:
    output = os.path.join(".", plan.output) if plan.output.startswith("-") else plan.output
    folder = os.path.dirname(output)
    files = [shlex.quote(os.path.join(folder, os.path.basename(path))) for path in others]
    # A glob is shorter, but is safe only if it matches no file from an earlier run.
    if len(others) > _MAX_LISTED_FILES and others == _glob_matches(plan):
        files = ["[0-9]*".join(shlex.quote(part) if part else "" for part in _around_pid(output))]
    page = f"{os.path.splitext(output)[0]}.html"
    return " ".join(
        ["ddprof-native report", shlex.quote(output), *files, "--format html -o", shlex.quote(page)]
    )
