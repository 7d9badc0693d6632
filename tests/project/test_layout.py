"""The C and the Python keep to the tables and the rules of docs/architecture.md."""

import ast
import graphlib
import re

import pytest
from support import ROOT, run

from ddprof_native import _native

PAGE = (ROOT / "docs/architecture.md").read_text()


def read_files(folder, pattern):
    paths = sorted((ROOT / folder).rglob(pattern))
    return {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}


def without_comments_or_strings(source):
    return re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', " ", source, flags=re.DOTALL)


C = read_files("src", "*.[ch]")
C_CODE = {name: without_comments_or_strings(source) for name, source in C.items()}
PYTHON = read_files("ddprof_native", "*.py") | {"ddprof_native/_native.pyi": ""}


def includes_of(name):
    """Leaves out the generated headers, which have no folder."""
    return {f"src/{path}" for path in re.findall(r'^#\s*include "(.+/.+)"', C[name], re.MULTILINE)}


def file_of(module):
    path = "/".join(module)
    return next(
        (f for f in (f"{path}.py", f"{path}.pyi", f"{path}/__init__.py") if f in PYTHON), ""
    )


def imports_of(name):
    """Includes those inside functions, and those that only the type checker follows."""
    package = name.split("/")[:-1]
    found = set()
    for node in ast.walk(ast.parse(PYTHON[name])):
        if isinstance(node, ast.Import):
            found |= {file_of(alias.name.split(".")) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = package[: len(package) - node.level + 1] if node.level else []
            module = module + (node.module.split(".") if node.module else [])
            found |= {file_of([*module, alias.name]) or file_of(module) for alias in node.names}
    return found - {""}


USES = {
    "src": {name: includes_of(name) for name in C},
    "ddprof_native": {name: imports_of(name) for name in PYTHON},
}


def rooms_under(top):
    """The rows of one table, from the top: each room's name, its paths, and what it may use."""
    rows = re.findall(rf"^\| (`{top}/.*?) \|.*\|(.*)\|$", PAGE, re.MULTILINE)
    for places, may_use in rows:
        paths = [path.removeprefix(f"{top}/") for path in re.findall(r"`(.+?)`", places)]
        name = re.sub(r"\.pyi?$", "", paths[0].rstrip("/").rpartition("/")[2])
        yield name, [f"{top}/{path}" for path in paths], may_use.strip()


@pytest.mark.parametrize("top", USES)
def test_each_room_uses_just_the_rooms_that_its_row_names(top):
    rooms = list(rooms_under(top))
    names = [name for name, _, _ in rooms]

    def room_of(file):
        matches = [(len(p), name) for name, paths, _ in rooms for p in paths if file.startswith(p)]
        assert matches, f"{file} is in no room"
        return max(matches)[1]

    stated, found = {}, {}
    for place, (name, paths, may_use) in enumerate(rooms):
        assert all((ROOT / path).exists() for path in paths), name
        files = [file for file in USES[top] if room_of(file) == name]
        used = {room_of(other) for file in files for other in USES[top][file]} - {name}
        assert used <= set(names[place + 1 :]), f"{name} uses a room above it"
        if may_use != "all below":
            stated[name], found[name] = set(re.findall(r"\w+", may_use)), used
    assert found == stated


@pytest.mark.parametrize("top", USES)
def test_no_module_depends_on_itself(top):
    """A header and the .c file of its name are one module, and so are a window's files."""

    def module_of(name):
        return re.sub(r"(?<=/window)_\w+", "", name.rpartition(".")[0])

    modules = {}
    for name, used in USES[top].items():
        modules.setdefault(module_of(name), set()).update(
            set(map(module_of, used)) - {module_of(name)}
        )
    graphlib.TopologicalSorter(modules).prepare()


def files_with(pattern, sources=C):
    return {name for name, text in sources.items() if re.search(pattern, text, re.MULTILINE)}


def folders_with(pattern, sources=C):
    return {name.split("/")[1] for name in files_with(pattern, sources)}


def call_of(names):
    return rf"(?<![\w.>])({'|'.join(names.split())})\("


def test_only_os_asks_anything_of_the_kernel():
    headers = r"<(sys/\w+|linux/\w+|unistd|fcntl|dirent|poll|netdb|resolv|signal|sched)\.h>"
    calls = call_of("""
        syscall prctl ioctl fcntl f?open(at|dir)? close p?read p?write [fl]?stat(at)? rename link
        unlink mkdir fsync readdir pipe2? dup2? poll socket [gs]etsockopt getaddrinfo res_init
        mmap munmap mremap madvise getpid gettid kill raise sigaction pthread_sigmask
        pthread_create clock_gettime nanosleep usleep sleep sched_yield
    """)
    assert folders_with(f"include {headers}") == {"os"}
    assert folders_with(calls, C_CODE) == {"os"}


def test_one_module_in_each_language_owns_fork_exit_and_signals():
    owner = "src/recorder/process.c"
    assert files_with(call_of("pthread_atfork atexit Py_AtExit"), C_CODE) == {owner}
    handlers = {f"src/os/{name}.c" for name in ("sigterm", "sigint", "signals", "cpu_signal")}
    assert files_with(call_of("sigaction"), C_CODE) == handlers
    assert folders_with(r'include "os/sigterm\.h"') == {"os", "recorder"}

    hooks = r"atexit\.register\(|register_at_fork\("
    assert files_with(hooks, PYTHON) == {"ddprof_native/_runtime/process.py"}


def test_nothing_that_our_threads_run_uses_the_c_librarys_heap():
    """The binding and the origins run only on the application's threads."""
    calls = call_of("[cm]alloc realloc free strn?dup v?asprintf getline opendir fopen")
    others = {"src/base/private_heap.c", "src/binding/columns.c", "src/context/job_origin.c"}
    assert files_with(calls, C_CODE) == others


def test_only_interp_tells_versions_of_cpython_apart():
    conditional = r"^#\s*(el)?if.*\b_?(Py|PY_)"
    version = r"PY_AT_LEAST|PY_\w*VERSION|Py_(Get)?Version"
    assert folders_with(f"{conditional}|{version}") == {"interp"}


def test_only_interp_knows_cpythons_layouts_and_only_the_binding_also_calls_it():
    private = r'include (<internal/|"interp/(cpython|stack/stack_checks)\.h")'
    assert folders_with(private) == {"interp"}
    assert folders_with(r'include (<Python\.h>|"interp/module_slots\.h")') == {"interp", "binding"}


def test_only_profile_sees_the_inside_of_a_window():
    assert folders_with(r'include "profile/window_layout\.h"') == {"profile"}


def test_the_page_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.(?:c|h|py))`", PAGE)
    files = [*C, *PYTHON, "setup.py", "tests/project/test_layout.py"]
    assert len(named) > 20
    assert [
        name for name in named if not any(f"/{file}".endswith(f"/{name}") for file in files)
    ] == []


def test_the_formatter_has_run_no_two_parts_of_a_headers_contract_together():
    assert not files_with(r"^ \* .+ (Threads|Fork|Limits):  ")


def test_the_extension_exports_only_its_entry_point():
    """Any other name could be bound to one of the application's, or the reverse."""
    exported = run("nm", "-D", "--defined-only", _native.__file__).stdout.split()[2::3]
    linkers_own = {"_init", "_fini", "_edata", "_end", "__bss_start"}
    assert set(exported) - linkers_own == {"PyInit__native"}
