"""What the name of an output says about the content that its user expects."""

_FORMATS = {
    "html": (".html", ".htm"),
    "speedscope": (".json",),
    "collapsed": (".collapsed", ".folded"),
    "pprof": (".pprof", ".prof", ".pb", ".pprof.gz", ".prof.gz", ".pb.gz"),
    "an image": (".svg", ".png", ".pdf"),
    "a Python script": (".py",),
}


def format_of(path: str) -> str | None:
    """A value of --format, or the name of something that no command makes. None if it is silent."""
    return next((name for name, ends in _FORMATS.items() if path.lower().endswith(ends)), None)
