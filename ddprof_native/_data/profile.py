"""The public Profile class: loading, filtering, totals and saving."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from . import atomic_write, keys
from .atomic_write import StrPath
from .endpoints import Endpoint, endpoints_of, has_endpoints, narrow
from .merge import Merger
from .model import Collector, Header, Labels, Sample, has_function
from .pprof import files, reader, writer
from .table import Table, TableCollector, from_samples


class Profile:
    """The `samples` of a recording or of pprof files. Get one from `record()` or `load()`."""

    def __init__(self, header: Header, rows: list[Sample] | Table, /) -> None:
        self._header = header
        self._rows = rows

    @property
    def samples(self) -> list[Sample]:
        """The samples as objects. They are made on first use, as they take far more memory."""
        rows = self._rows
        if isinstance(rows, Table):
            rows = self._rows = list(rows.samples())
        return rows

    @samples.setter
    def samples(self, samples: list[Sample]) -> None:
        self._header = _header_after_filter(self._header, self._rows, samples)
        self._rows = samples

    @classmethod
    def load(cls, *paths: StrPath) -> "Profile":
        """Reads pprof files, or folders of them, and merges them. They may be gzipped or zstd.

        Raises OSError for a file that cannot be read, and ValueError, naming the file and the
        cause, for one that is not valid, is too large, or does not fit with the others.
        """
        if not paths:
            raise TypeError("Profile.load() needs at least one path")
        table = load_table(paths)
        return cls(table.header, table)

    def filter(
        self,
        *,
        function: str | None = None,
        labels: Mapping[str, str | int] | None = None,
        awaiting: bool | None = None,
    ) -> "Profile":
        """The samples that meet every given condition.

        `function` is an exact name, anywhere in the stack. Each of `labels` must be equal.
        `awaiting` keeps only the samples of suspended tasks if true, and only the rest if false.
        """
        for name, value, kind in (
            ("function", function, str),
            ("labels", labels, Mapping),
            ("awaiting", awaiting, bool),
        ):
            if value is not None and not isinstance(value, kind):
                raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
        wanted = (labels or {}).items()
        named = [value for key, value in wanted if key == keys.ENDPOINT]

        def passes(each: Labels) -> bool:
            is_awaiting = each.get(keys.THREAD_STATE) == keys.AWAITING
            return awaiting in (None, is_awaiting) and wanted <= each.items()

        if isinstance(self._rows, Table) and keys.TIMESTAMP not in (labels or ()):
            table = self._rows.where_labels(passes)
            if function is not None:
                table = table.where_stack(lambda stack: has_function(stack, function))
            table = with_its_endpoints(table, self._rows, named)
            return Profile(table.header, table)
        kept = [s for s in self.samples if passes(s.labels)]
        if function is not None:
            stacks = {id(sample.frames): sample.frames for sample in kept}
            matching = {key for key, stack in stacks.items() if has_function(stack, function)}
            kept = [s for s in kept if id(s.frames) in matching]
        return Profile(_header_after_filter(self._header, self._rows, kept, named), kept)

    def endpoints(self) -> dict[str, Endpoint]:
        """Each endpoint's measured count and latency, by name. The one with the most time is first.

        A filter drops the endpoints of which it keeps no sample, and changes no other's figures.
        """
        return endpoints_of(self._header)

    def total(self, sample_type: str) -> int:
        """The sum of one sample type, in its unit. Raises KeyError if the profile lacks it."""
        if sample_type not in self._header.units:
            raise KeyError(f"no sample type {sample_type!r} among {', '.join(self._header.units)}")
        if isinstance(self._rows, Table):
            return sum(self._rows.values[sample_type])
        return sum(sample.values[sample_type] for sample in self._rows)

    def save(self, path: StrPath) -> None:
        """Writes a gzipped pprof file, atomically."""
        atomic_write.write_atomically(path, writer.encode(self._table()))

    def replay(self, collector: Collector, skip_idle: bool = False) -> None:
        """Gives each sample to `collector.collect`, or reports it as failed if it is unreadable.

        `skip_idle` keeps only the samples of threads that were `running` or `native`.
        """
        table = self._table()
        if skip_idle:
            table = table.where_state(*keys.BUSY_STATES)
        if isinstance(collector, TableCollector) and collector._take(table):
            return
        unreadable = [has_function(stack, keys.UNREADABLE) for stack in table.stacks]
        for stack, sample in zip(table.stack_ids, table.samples(), strict=True):
            if unreadable[stack]:
                collector.collect_failed_sample()
            else:
                collector.collect(sample)

    def _table(self) -> Table:
        rows = self._rows
        return rows if isinstance(rows, Table) else from_samples(self._header, rows)

    def __repr__(self) -> str:
        return f"<Profile: {len(self._rows)} samples of {', '.join(self._header.units)}>"


def with_its_endpoints(kept: Table, whole: Table, named: Iterable[object] = ()) -> Table:
    """The rows that a filter kept of `whole`, less the endpoints that it dropped."""
    header = _header_after_filter(whole.header, whole, kept, named)
    return kept if header is kept.header else replace(kept, header=header)


def _header_after_filter(
    header: Header,
    whole: list[Sample] | Table,
    kept: list[Sample] | Table,
    named: Iterable[object] = (),
) -> Header:
    """An endpoint that the filter `named` stays even if it was too quick to have a sample."""
    if not has_endpoints(header) or (len(kept) == len(whole) and not named):
        return header
    after = dict.fromkeys(named, 0) | _count_by_endpoint(kept)
    return narrow(header, _count_by_endpoint(whole), after)


def _count_by_endpoint(rows: list[Sample] | Table) -> Counter[object]:
    if not isinstance(rows, Table):
        return Counter(sample.labels.get(keys.ENDPOINT) for sample in rows)
    counts = Counter[object]()
    for label_set, count in Counter(rows.label_ids).items():
        counts[rows.label_sets[label_set].get(keys.ENDPOINT)] += count
    return counts


def load_table(
    paths: Iterable[StrPath], progress: Callable[[float], object] = lambda done: None
) -> Table:
    """Does the work of `Profile.load`, and calls `progress` with the fraction that is done."""
    given = [os.fspath(path) for path in paths]
    found = files.find(given)
    merger = Merger()
    finished: set[object] = set()
    partials: dict[object, tuple[Table, str, Callable[[Table], Table]]] = {}

    def advance(index: int, done: float) -> None:
        progress((index + done) / len(found))

    for index, path in enumerate(found):
        try:
            with files.errors_in(path):
                data = files.read(path)
                rows, resolve = reader.decode_rows(data, progress=partial(advance, index))
        except FileNotFoundError:
            if not files.is_partial(path) or path in given:
                raise
            continue  # its process has finished that window since the folder was listed
        window = (*rows.header.comment_values("process"), rows.header.start_ns)
        if not files.is_partial(path):
            finished.add(window)
            merger.add(rows, path, resolve)
        elif window not in partials or (
            rows.header.duration_ns > partials[window][0].header.duration_ns
        ):
            partials[window] = rows, path, resolve
    if not finished and not partials:
        return load_table(given, progress)
    # A process can be killed between finishing a window and removing its partial file.
    for key, unfinished in partials.items():
        if key not in finished:
            merger.add(*unfinished)
    return merger.finish()


def from_bytes(data: bytes, *, strict: bool = False) -> Profile:
    """The profile in the bytes of a pprof file. Raises ValueError."""
    table = reader.decode(data, strict=strict)
    return Profile(table.header, table)
