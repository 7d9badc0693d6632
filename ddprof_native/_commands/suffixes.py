"""Infers the format that the user expects from the suffix of an output file."""

_FORMATS = {
    "html": (".html", ".htm"),
    "speedscope": (".json",),
    "collapsed": (".collapsed", ".folded"),
    "pprof": (".pprof", ".prof", ".pb", ".pprof.gz", ".prof.gz", ".pb.gz"),
    "an image": (".svg", ".png", ".pdf"),
    "a Python script": (".py",),
}


def format_of(path: str) -> str | None:
    """A value of --format, or a kind of file that no command makes. None for any other suffix."""
    return next((name for name, ends in _FORMATS.items() if path.lower().endswith(ends)), None)
