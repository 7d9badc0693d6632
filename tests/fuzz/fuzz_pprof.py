"""The pprof loader gives a profile or a ValueError, and what it loads survives being saved."""

import sys

import atheris

with atheris.instrument_imports(include=["ddprof_native"]):
    from ddprof_native._data.pprof import reader, writer


def load(data):
    try:
        table = reader.decode(data)
    except ValueError:
        return
    again = reader.decode(b"".join(writer.encode(table)))
    assert again.values == table.values


atheris.Setup(sys.argv, load)
atheris.Fuzz()
