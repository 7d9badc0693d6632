"""Lays out deadlocks, lock contention and exceptions as sections of the text report."""

from collections.abc import Iterator

from .._findings.model import Finding
from .._terminal import Row, Section


def sections(*findings: Finding | None) -> Iterator[Section]:
    """A section for each that there is."""
    for finding in filter(None, findings):
        width = 1 + any(entry.share for entry in finding.entries)
        rows = [
            Row([each.amount, each.share][:width], "  " * each.is_part + each.text, each.detail)
            for each in finding.entries
        ]
        yield Section(finding.title, [""] * (width + 1), rows, finding.notes)
