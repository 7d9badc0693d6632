"""The HTML report and the differential flame graph: each is one self-contained file."""

import base64
import hashlib
import html
import json
import re
import string
from collections.abc import Iterator
from importlib import resources

from ..._data.table import Table
from .. import _terminal
from .._report import Report
from . import data

_STYLES = ("theme.css", "page.css", "requests.css", "findings.css", "flame.css", "timeline.css")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


class HtmlReport(Report):
    """A page with a flame graph and a timeline. It holds every sample type, and opens on one."""

    def __init__(self, sample_type: str | None = None, *, title: str = "Profile") -> None:
        super().__init__(sample_type)
        self._title = title

    def _render(self, table: Table, sample_type: str) -> Iterator[bytes]:
        yield _page(self._title, *data.encode(table, sample_type))


def render_diff(base: Table, new: Table, sample_type: str, *, title: str) -> Iterator[bytes]:
    """A page that colours each frame by how it changed from `base` to `new`."""
    yield _page(title, *data.encode(new, sample_type, base=base))


def _page(title: str, index: dict[str, object], columns: bytes) -> bytes:
    script, style = _script("main.js", set()), "".join(map(_asset, _STYLES))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
    page = string.Template(_asset("page.html")).substitute(
        title=html.escape(_terminal.escape_controls(title)),
        policy=policy,
        style=style,
        script=script,
        # Only `<` can end a script element, or change how the parser looks for its end.
        index=json.dumps(index, separators=(",", ":")).replace("<", "\\u003c"),
        columns=base64.b64encode(columns).decode(),
    )
    return page.encode()


def _script(name: str, included: set[str]) -> str:
    """Joins a module and its imports into one script, as an inline script cannot import."""
    if name in included:
        return ""
    included.add(name)
    source = _asset(name)
    needed = "".join(_script(each, included) for each in _IMPORT.findall(source))
    return needed + _EXPORT.sub("", _IMPORT.sub("", source))


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
