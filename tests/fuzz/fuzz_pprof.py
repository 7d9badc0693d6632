"""The pprof loader gives a profile or a ValueError, and what it loads survives being saved."""

import sys

import atheris

with atheris.instrument_imports(include=["ddprof_native"]):
    from ddprof_native import _pprof_reader, _pprof_writer


def load(data):
    try:
        table = _pprof_reader.decode(data)
    except ValueError:
        return
    again = _pprof_reader.decode(b"".join(_pprof_writer.encode(table)))
    assert again.values == table.values


atheris.Setup(sys.argv, load)
atheris.Fuzz()
