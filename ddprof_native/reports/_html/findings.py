"""Gathers deadlocks, lock contention and exceptions for the page, which only draws them."""

from ..._data.table import Table
from .._findings.deadlocks import deadlocks
from .._findings.exceptions import exceptions
from .._findings.locks import contention
from .._findings.model import Entry
from .catalog import shown

_MAX_GROUPS = 50


def fields(table: Table) -> list[dict[str, object]]:
    """Under the names that assets/findings.js uses."""
    # Given the unfiltered table too, these would name code that was filtered out.
    findings = {
        "deadlocks": deadlocks(table, table, _MAX_GROUPS),
        "locks": contention(table, table, _MAX_GROUPS),
        "exceptions": exceptions(table, _MAX_GROUPS),
    }
    return [
        {
            "id": name,
            "title": finding.title,
            "entries": list(map(_entry, finding.entries)),
            "notes": finding.notes,
        }
        for name, finding in findings.items()
        if finding
    ]


def _entry(entry: Entry) -> dict[str, object]:
    return {
        "amount": entry.amount.replace(" us", " µs"),
        "share": entry.share,
        "text": shown(entry.text),
        "detail": shown(entry.detail),
        "type": entry.sample_type,
        "labels": [(key, shown(value)) for key, value in entry.labels.items()],
        "awaiting": entry.is_awaiting,
        "isPart": entry.is_part,
    }
