"""A profile in memory: loading, questions and saving."""

import os
from collections.abc import Mapping

from . import _files, _pprof_reader, _pprof_writer
from ._files import StrPath
from ._model import BUSY_STATES, Collector, Header, Sample
from ._table import Table, from_samples
from .reports._report import Report


class Profile:
    """The `samples` of a recording or of pprof files. Get one from `record()` or `load()`."""

    def __init__(self, header: Header, samples: list[Sample], /) -> None:
        self._header = header
        self.samples = samples

    @classmethod
    def load(cls, *paths: StrPath) -> "Profile":
        """Reads pprof files, gzipped or raw, and merges them.

        Raises OSError for a file that cannot be read, and ValueError, naming the file and the
        cause, for one that is not valid, is too large, or does not fit with the others.
        """
        if not paths:
            raise TypeError("Profile.load() needs at least one path")
        merged: Header | None = None
        samples: list[Sample] = []
        for path in paths:
            try:
                with open(os.fspath(path), "rb") as file:
                    data = _pprof_reader.read_bounded(file, "the file")
                header, more = _pprof_reader.decode(data)
                merged = _merge(merged, header) if merged else header
            except ValueError as error:
                raise ValueError(f"{os.fspath(path)}: {error}") from None
            samples += more
        assert merged is not None
        for sample in samples:
            if len(sample.values) < len(merged.units):
                sample.values.update(dict.fromkeys(merged.units, 0) | sample.values)
        return cls(merged, samples)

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
        kept = list(self.samples)
        if awaiting is not None:
            kept = [s for s in kept if (s.labels.get("thread state") == "awaiting") == awaiting]
        if labels:
            kept = [s for s in kept if labels.items() <= s.labels.items()]
        if function is not None:
            stacks = _stacks_with(function, kept)
            kept = [s for s in kept if id(s.frames) in stacks]
        return Profile(self._header, kept)

    def total(self, sample_type: str) -> int:
        """The sum of one sample type, in its unit. Raises KeyError if the profile lacks it."""
        if sample_type not in self._header.units:
            raise KeyError(f"no sample type {sample_type!r} among {', '.join(self._header.units)}")
        return sum(sample.values[sample_type] for sample in self.samples)

    def save(self, path: StrPath) -> None:
        """Writes a gzipped pprof file, atomically."""
        _files.write_atomically(path, _pprof_writer.encode(self._header, self.samples))

    def replay(self, collector: Collector, skip_idle: bool = False) -> None:
        """Gives each sample to `collector.collect`, or reports it as failed if it is unreadable.

        `skip_idle` keeps only the samples of threads that were `running` or `native`.
        """
        if isinstance(collector, Report) and not skip_idle:
            collector._take(self._table())
            return
        unreadable = _stacks_with("<unreadable>", self.samples)
        for sample in self.samples:
            if skip_idle and sample.labels.get("thread state") not in BUSY_STATES:
                continue
            if id(sample.frames) in unreadable:
                collector.collect_failed_sample()
            else:
                collector.collect(sample)

    def _table(self) -> Table:
        return from_samples(self._header, self.samples)

    def __repr__(self) -> str:
        return f"<Profile: {len(self.samples)} samples of {', '.join(self._header.units)}>"


def from_bytes(data: bytes, *, strict: bool = False) -> Profile:
    """The profile in the bytes of a pprof file. Raises ValueError."""
    return Profile(*_pprof_reader.decode(data, strict=strict))


def _stacks_with(function: str, samples: list[Sample]) -> set[int]:
    """The ids of the stacks that hold `function`. Samples share stacks, so each is read once."""
    stacks = {id(sample.frames): sample.frames for sample in samples}
    return {key for key, frames in stacks.items() if any(f.name == function for f in frames)}


def _merge(first: Header, second: Header) -> Header:
    """Follows `go tool pprof` for times and the period, but lets the sample types differ."""
    if not first.units.keys() & second.units.keys():
        raise ValueError("has no sample type in common with the files before it")
    for name, unit in second.units.items():
        if first.units.get(name, unit) != unit:
            raise ValueError(f"has {name!r} in {unit!r}, not in {first.units[name]!r} as before")
    return Header(
        units=first.units | second.units,
        default_type=first.default_type or second.default_type,
        period=max(h.period for h in (first, second) if h.period_type == first.period_type),
        period_type=first.period_type,
        start_ns=min(filter(None, (first.start_ns, second.start_ns)), default=0),
        duration_ns=first.duration_ns + second.duration_ns,
        comments=tuple(dict.fromkeys(first.comments + second.comments)),
        label_units=first.label_units | second.label_units,
    )
