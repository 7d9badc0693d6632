"""Reads the manual: its pages, and their examples, links, anchors and quoted messages."""

import ast
import re

from support import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_SPAN = re.compile(r"(`+)(.+?)\1(?!`)", re.DOTALL)
_C_TOKEN = re.compile(r"""/\*.*?\*/|//[^\n]*|'(?:\\.|[^'])'|((?:"(?:\\.|[^"\\])*"\s*)+)""", re.S)


def blocks(page, language):
    return [code for kind, code in _FENCE.findall(PAGES[page].read_text()) if kind == language]


def commands(page):
    """The lines of the page's shell examples."""
    return "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()


def prose(path):
    return _FENCE.sub("", path.read_text())


def spans(text):
    return [code.strip() for _, code in _SPAN.findall(text)]


def links(path):
    return re.findall(r"\]\(([^)]*)\)", _SPAN.sub("", prose(path)))


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def quoted_messages():
    """The first column of each table of the troubleshooting page that is headed "Message"."""
    text = prose(PAGES["troubleshooting"])
    tables = re.findall(r"^\| Message \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [span for row in "".join(tables).splitlines() for span in spans(row.split(" | ")[0])]


def source_strings():
    """The product's string literals, each whole however it is wrapped, with … for each field."""
    for path in [ROOT / "setup.py", *ROOT.glob("ddprof_native/**/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield "".join(map(_text, node.values))
            elif isinstance(node, ast.Constant) and node not in docstrings:
                yield str(node.value)
    for path in ROOT.glob("src/**/*.[ch]"):
        for literal in filter(None, _C_TOKEN.findall(re.sub(r"\bPRI\w+", "", path.read_text()))):
            yield re.sub(r'"\s*"', "", literal)
    for path in ROOT.glob("ddprof_native/reports/_html/assets/*.js"):
        yield from re.findall(r"`[^`\n]*`", path.read_text())


def _text(part):
    return part.value if isinstance(part, ast.Constant) else "…"
