"""The manual's table of versions, the pins that are tested and the product's own limits agree."""

import importlib.metadata
import re
import sys
import tomllib
import types
from pathlib import Path

import pytest
from support import ROOT
from tracers import TRACERS

from ddprof_native._integrations import _versions
from ddprof_native._pytest import plugin

GROUPS = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
ONLY_FOR_TESTS = {"dnspython", "pytest-asyncio", "setuptools", "werkzeug"}
WITHOUT_A_LIMIT = {"opentelemetry-sdk", "uvloop"}


def pins(*groups):
    return dict(pin.partition(";")[0].split("==") for group in groups for pin in GROUPS[group])


def distribution(library):
    return library.lower().replace("_", "-").replace("opentelemetry", "opentelemetry-sdk")


def column(title):
    versions = {}
    for page in "requests", "endpoints":
        section = (ROOT / f"docs/{page}.md").read_text().partition("## Supported versions")[2]
        rows = re.findall(r"^\| (.*) \|$", section.partition("\n## ")[0], re.MULTILINE)
        head, *cells = ([cell.strip() for cell in row.split("|")] for row in rows)
        for row in (dict(zip(head, row, strict=True)) for row in cells):
            if row.get(title):
                versions[distribution(row["Library"])] = row[title]
    return versions


def test_the_table_is_what_is_tested():
    oldest, newest = pins("oldest", "oldest-tracers"), pins("test", "tracers", "servers")
    libraries = oldest.keys() - ONLY_FOR_TESTS

    assert column("Oldest") == {name: oldest[name] for name in libraries}
    assert column("Also tested") == pins("middle-tracers")
    assert column("Newest") == {name: newest[name] for name in libraries}


def test_the_product_refuses_what_is_older_than_the_table():
    limits = dict(_versions.OLDEST.values()) | plugin.OLDEST

    assert {distribution(name): limits[name] for name in limits} == {
        name: version for name, version in column("Oldest").items() if name not in WITHOUT_A_LIMIT
    }


def test_this_run_has_the_pinned_versions():
    """The oldest libraries are a layer over the newest, which would stand in for a missing one."""
    expected = pins("oldest" if Path(sys.prefix).name == "oldest" else "test")
    libraries = expected.keys() & column("Oldest").keys()

    assert len(libraries) > 10
    assert {name: importlib.metadata.version(name) for name in libraries} == {
        name: expected[name] for name in libraries
    }
    if TRACERS.exists():
        found = importlib.metadata.distributions(path=[str(TRACERS)])
        assert pins(TRACERS.name).items() <= {(each.name, each.version) for each in found}


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("3.0.3", (3, 0, 3)),
        ("1.4", (1, 4, 0)),
        ("3.1rc2", (3, 1, 0)),
        ("3.11.0rc1", (3, 11, 0)),
        ("0.22.2+dev", (0, 22, 2)),
        ("4.6.2.post1", (4, 6, 2)),
        ("24.10.dev0", (24, 10, 0)),
        ("unknown", (0, 0, 0)),
    ],
)
def test_a_version_is_read_as_its_numbers(version, expected):
    assert _versions.numbers(version) == expected


@pytest.mark.parametrize(
    ("entries", "described", "is_too_old"),
    [
        (["anyio-2.2.0.dist-info", "anyio_extras-9.0.dist-info"], "AnyIO 2.2.0", True),
        (["AnyIO-2.2.0-py3.11.egg-info"], "AnyIO 2.2.0", True),
        (
            ["anyio-2.2.0.dist-info", "anyio-4.9.0.dist-info", "anyio-4.10.0.dist-info"],
            "AnyIO 4.10.0",
            False,
        ),
        (["anyio.egg-info"], "AnyIO", False),
    ],
)
def test_a_package_without_a_version_is_known_by_its_metadata(
    entries, described, is_too_old, tmp_path, monkeypatch
):
    for entry in entries:
        (tmp_path / entry).mkdir()
    package = types.ModuleType("anyio")
    package.__path__ = [str(tmp_path / "anyio")]
    monkeypatch.setitem(sys.modules, "anyio", package)

    assert (_versions.describe(package), _versions.is_too_old("anyio")) == (described, is_too_old)
