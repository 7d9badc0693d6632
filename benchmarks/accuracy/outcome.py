"""What the tables found, gathered for the exit status."""

from dataclasses import dataclass, field

from benchmarks.harness import targets
from benchmarks.harness.targets import Target


@dataclass(frozen=True)
class Outcome:
    """The targets that were checked, and the measurements that could not be taken."""

    checked: list[Target] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def check(self, target: Target, text: str) -> str:
        """Notes a target, and returns its text for a cell: bold if it was missed."""
        self.checked.append(target)
        return text if target.met else f"**{text}**"

    def fail(self, what: str, error: Exception) -> str:
        """Notes a failure, and returns the text for its cell."""
        self.failures.append(f"{what}: {error}")
        return "failed"

    def conclude(self) -> int:
        """Prints what went wrong, and returns the exit status."""
        missed = [target for target in self.checked if not target.met]
        targets.show("Missed targets", missed)
        for failure in self.failures:
            print(f"- **Failed:** {failure}")
        total = len(self.checked)
        print(f"ddprof-native met {total - len(missed)} of {total} targets.")
        return 1 if missed or self.failures else 0
