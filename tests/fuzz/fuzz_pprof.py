"""The pprof loader gives a profile or a ValueError, and what it loads survives being saved."""

import sys

import atheris

with atheris.instrument_imports(include=["ddprof_native"]):
    from ddprof_native import _pprof_reader, _pprof_writer


def load(data):
    try:
        header, samples = _pprof_reader.decode(data)
    except ValueError:
        return
    _, again = _pprof_reader.decode(_pprof_writer.encode(header, samples))
    assert [sample.values for sample in again] == [sample.values for sample in samples]


atheris.Setup(sys.argv, load)
atheris.Fuzz()
