"""The C code keeps to the folders of docs/architecture.md."""

import graphlib
import re

from support import ROOT, run

from ddprof_native import _native

SOURCES = {
    path.relative_to(ROOT / "src").as_posix(): path.read_text()
    for path in sorted(ROOT.glob("src/**/*.[ch]"))
}


def folder_of(name):
    return name.partition("/")[0]


def includes_of(name):
    """Without the generated headers, which have no folder."""
    return re.findall(r'^#\s*include "(.+/.+)"', SOURCES[name], re.MULTILINE)


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text, re.MULTILINE)}


def folders_with(pattern):
    return set(map(folder_of, files_with(pattern)))


def test_includes_run_downward():
    page = (ROOT / "docs/architecture.md").read_text()
    table = dict(re.findall(r"^\| `src/(\w+)/` \|.*\|(.*)\|$", page, re.MULTILINE))
    folders = list(table)
    assert set(folders) == set(map(folder_of, SOURCES))

    for name in SOURCES:
        own = folder_of(name)
        below = set(folders[folders.index(own) + 1 :])
        named = set(re.findall(r"\w+", table[own]))
        allowed = below if named == {"all", "below"} else below & named
        assert set(map(folder_of, includes_of(name))) <= {own, *allowed}, name


def test_no_header_includes_itself_at_any_remove():
    graphlib.TopologicalSorter({name: includes_of(name) for name in SOURCES}).prepare()


def test_only_interp_tells_versions_of_cpython_apart():
    conditional = r"^#\s*(el)?if.*\b_?(Py|PY_)"
    version = r"PY_AT_LEAST|PY_\w*VERSION|Py_(Get)?Version"
    assert folders_with(f"{conditional}|{version}") == {"interp"}


def test_only_interp_knows_cpythons_layouts_and_only_the_binding_also_calls_it():
    assert folders_with(r'include (<internal/|"interp/(cpython|stack_checks)\.h")') == {"interp"}
    assert folders_with(r'include (<Python\.h>|"interp/module_slots\.h")') == {"interp", "binding"}


def test_only_profile_sees_the_inside_of_a_window():
    assert folders_with(r'include "profile/window_layout\.h"') == {"profile"}


def test_the_formatter_has_run_no_two_parts_of_a_headers_contract_together():
    assert not files_with(r"^ \* .+ (Threads|Fork|Limits):  ")


def test_the_extension_exports_only_its_entry_point():
    """Any other name could be bound to one of the application's, or the reverse."""
    exported = run("nm", "-D", "--defined-only", _native.__file__).stdout.split()[2::3]
    linkers_own = {"_init", "_fini", "_edata", "_end", "__bss_start"}
    assert set(exported) - linkers_own == {"PyInit__native"}
