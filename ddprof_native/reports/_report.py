"""What the built-in collectors have in common."""

import abc
from collections.abc import Iterator

from .._data import atomic_write, keys
from .._data.merge import Merger
from .._data.model import Frame, Header, Sample
from .._data.table import Table, TableBuilder, TableCollector, from_samples

_FAILED = Sample((Frame(keys.UNREADABLE),), {}, {})


class Report(TableCollector):
    """A Collector that keeps its samples in a table, and renders its file from the table."""

    def __init__(self, sample_type: str | None = None) -> None:
        if not isinstance(sample_type, str | None):
            raise TypeError(
                f"sample_type must be a str, not {type(sample_type).__name__}; "
                "a report gets its samples from profile.replay(report)"
            )
        self._sample_type = sample_type
        self._taken: list[Table] = []
        self._builder = TableBuilder()

    def collect(self, sample: Sample) -> None:
        """Takes one sample."""
        self._builder.add(sample)

    def collect_failed_sample(self) -> None:
        """Records a sample whose stack could not be read."""
        self._builder.add(_FAILED)

    def export(self, path: atomic_write.StrPath) -> None:
        """Writes the report, atomically. Raises ValueError if its sample type is absent."""
        atomic_write.write_atomically(path, self._chunks())

    def _take(self, table: Table) -> bool:
        ours = (Report.collect, Report.collect_failed_sample)
        if (type(self).collect, type(self).collect_failed_sample) != ours:
            return False  # a user's subclass overrides a collect method, so it needs every sample
        self._taken.append(table)
        return True

    def _table(self) -> Table:
        collected = self._builder.table
        if not self._taken:
            return collected
        merger = Merger()
        for table in self._taken:
            merger.add(table)
        if collected:  # take the units from a real header, as collect() had to guess them
            merger.add(from_samples(Header(units=self._taken[0].header.units), collected.samples()))
        return merger.finish()

    def _chunks(self) -> Iterator[bytes]:
        table = self._table()
        return self._render(table, table.header.choose_type(self._sample_type))

    @abc.abstractmethod
    def _render(self, table: Table, sample_type: str) -> Iterator[bytes]:
        """The file, in chunks, so that a large one is never in memory whole."""
