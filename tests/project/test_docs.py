"""The manual's examples run, its links resolve, and its messages are the product's own."""

import json
import os
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import manual
import pytest
from manual import PAGES
from receivers import OTLP_PATH, Receiver
from support import (
    ROOT,
    TIMEOUT,
    burn,
    messages,
    program,
    run,
    run_python,
    wait_until,
)

from ddprof_native import Profile, labels, record

# Not run here: test_install.py and tests/wheels install, and make's targets are looked up.
SET_UP = ("sudo apt-get ", "python3 -m venv ", "pip install ", "make ")

# What the examples take for granted.
APPLICATION = """
import asyncio

def render():
    burn(0.02)

work = render

async def handle_request():
    await asyncio.to_thread(render)

async def checkout():
    await asyncio.sleep(0)
"""


class Reader:
    """Types examples into a folder of its own, where every address leads to a loopback server."""

    def __init__(self, folder, agent, receiver):
        self.folder = folder
        self.receiver = receiver
        self._env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DDPROF_NATIVE_AGENT_URL": agent.url,  # in place of the default Agent
            "DDPROF_NATIVE_UPLOAD_TIMEOUT": TIMEOUT,
            "DDPROF_NATIVE_MEMORY_INTERVAL": "128KiB",  # so that a short run's leak is never missed
            "PYTHONDONTWRITEBYTECODE": "",  # or each of the many commands compiles the package
        }
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / "app.py").write_text(program("burn_until_sampled()"))

    def shell(self, lines):
        script = "\n".join(line for line in lines if not line.startswith(SET_UP))
        script = re.sub(r"https?://[^/\s]+", self.receiver.url, script)
        script = script.replace("service.py", "service.py 0.1").replace("shop.py", "shop.py 2")
        return run("bash", "-ec", script, env=self._env, cwd=self.folder)

    def python(self, source, *arguments):
        (self.folder / "example.py").write_text(program(APPLICATION) + source)
        return run_python(*arguments, "example.py", env=self._env, cwd=self.folder)

    def follow(self, page, then=""):
        """Runs the page's shell examples, and then its Python as one program."""
        result = self.shell(manual.commands(page))
        if source := "".join(manual.blocks(page, "python")):
            return self.python(source + then)
        return result

    def has_page(self, name):
        return (self.folder / name).read_text().lower().startswith("<!doctype html>")


@pytest.fixture
def reader(tmp_path, ddprof_agent):
    with Receiver() as receiver:
        yield Reader(tmp_path, ddprof_agent, receiver)


def handle_request():
    burn(0.02)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A profile such as the reports' examples ask about."""

    def attempt():
        with record() as recording, labels(tenant="acme"):
            handle_request()
        profile = recording.profile.filter(function="handle_request", labels={"tenant": "acme"})
        return [profile] if profile.total("cpu-time") else []

    [profile] = wait_until(attempt)
    profile.save(path := tmp_path_factory.mktemp("profiles") / "saved.pprof")
    return path


def test_readme(reader):
    result = reader.follow("README")

    assert "Profile of " in result.stderr
    assert reader.has_page("profile.html")


def test_readme_ways_in(reader, ddprof_agent):
    spans = manual.spans(manual.prose(PAGES["README"]))
    reader.shell(span for span in spans if " app.py" in span)
    calls = [span for span in spans if "ddprof_native." in span]
    reader.python("\n".join(["import ddprof_native", *calls]))

    tags = [upload.tags for upload in ddprof_agent.wait(3)]
    assert [(each["service"], each.get("env")) for each in tags[::2]] == [
        ("shop", None),
        ("shop", "prod"),
    ]
    assert len(list(reader.folder.glob("shop.*.1.pprof"))) == 1
    assert "alloc-space" in Profile.load(reader.folder / "profile.pprof").samples[0].values


def test_usage(reader, ddprof_agent):
    result = reader.follow("usage")

    assert not messages(result.stderr)
    assert [upload.tags["env"] for upload in ddprof_agent.wait(2)] == ["prod", "prod"]
    assert Profile.load(reader.folder / "work.pprof").total("cpu-time") > 0


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("fastapi"), reason="needs `make servers`")
def test_memory_and_requests(reader):
    """One run of the shop serves both pages, whose commands differ only in --memory."""
    memory = [line.replace(" --memory", "") for line in manual.commands("memory")]
    assert set(manual.commands("requests")) <= set(memory)
    leaked = reader.follow("memory", then="print(alive['GET /search'])").stdout
    answers = reader.python("".join(manual.blocks("requests", "python"))).stdout
    by_stack, by_label, queued, *stalls, _ = answers.splitlines()

    assert int(leaked) > 0
    assert 0 < float(by_stack) < 1
    assert 0 < float(by_label) < 1
    assert queued.endswith(" s")
    assert any("export" in stall for stall in stalls)


def test_locks(reader):
    said = reader.follow("locks").stderr

    assert "waited in Cache.get" in said
    assert "held in Cache.refresh" in said
    assert reader.has_page("holders.html")


def test_exceptions(reader):
    """The page's Python checks its own count."""
    if sys.version_info < (3, 12):
        said = reader.shell(manual.commands("exceptions")[:2]).stderr
        assert "exceptions are not counted" in said
    else:
        (reader.folder / "app.py").write_text("try: 1 / 0\nexcept ArithmeticError: pass")
        reader.follow("exceptions")
        counted = Profile.load(reader.folder / "profile.pprof")
        divisions = counted.filter(labels={"exception type": "ZeroDivisionError"})
        assert divisions.total("exception-samples") == 1


def test_reports(reader, saved):
    (reader.folder / "profiles").mkdir()
    for name in "main.pprof", "branch.pprof", "profiles/one.pprof":
        shutil.copy(saved, reader.folder / name)
    reader.follow("reports")

    frames = json.loads((reader.folder / "acme.json").read_text())["shared"]["frames"]
    assert "handle_request" in [frame["name"] for frame in frames]


def test_html_report(reader, saved):
    for name in "shop", "base", "new":
        shutil.copy(saved, reader.folder / f"{name}.pprof")
    reader.follow("html-report")

    assert reader.has_page("shop.html")
    assert reader.has_page("diff.html")


def test_pytest(reader):
    source = "".join(manual.blocks("pytest", "python"))
    source = source.replace('"50ms"', '"50min"')  # a busy machine can stall any step
    imports = "import pytest\nfrom ddprof_native import Profiler\n"

    assert " 3 passed" in reader.python(imports + source, "-m", "pytest").stdout


@pytest.mark.parametrize(
    ("page", "path"), [("opentelemetry", OTLP_PATH), ("pyroscope", "/push.v1.PusherService/Push")]
)
def test_destination(reader, page, path):
    reader.follow(page)

    assert {request.path for request in reader.receiver.wait()} == {path}


def test_from_ddtrace(reader, ddprof_agent):
    reader.follow("from-ddtrace")

    assert ddprof_agent.wait()[0].tags["ddprof_check"] == "true"


def test_every_page_with_an_example_has_a_test():
    with_examples = {
        page
        for page in PAGES
        if manual.blocks(page, "python")
        or any(not line.startswith(SET_UP) for line in manual.commands(page))
    }
    here = Path(__file__).read_text()

    assert [page for page in with_examples if f'"{page}"' not in here] == []


def test_every_make_target_exists():
    makefiles = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("*/*.mk")])
    named = set()
    for page, path in PAGES.items():
        for code in manual.commands(page) + manual.spans(manual.prose(path)):
            if match := re.match(r"make((?:\s+[a-z][a-z-]*(?=\s|$))+)", code):
                named.update(match[1].split())

    assert "test" in named
    assert named <= set(re.findall(r"^([a-z-]+):", makefiles, re.MULTILINE))


def test_links_and_anchors_resolve():
    broken = []
    for page, path in PAGES.items():
        for link in manual.links(path):
            name, _, anchor = link.partition("#")
            target = path.parent / name if name else path
            if "://" not in link and not (
                target.exists() and (not anchor or anchor in manual.anchors(target))
            ):
                broken.append(f"{page}: {link}")

    assert broken == []


def test_the_readme_lists_every_page():
    pages = {f"docs/{page}.md" for page in PAGES if page != "README"}

    assert pages <= set(manual.links(PAGES["README"]))


def test_quoted_messages_are_in_the_sources():
    strings = "\0".join(manual.source_strings())
    quoted = manual.quoted_messages()
    patterns = {text: "[^\0]*".join(map(re.escape, text.strip("… ").split("…"))) for text in quoted}

    assert "the disk does not answer" in quoted
    assert [text for text, pattern in patterns.items() if not re.search(pattern, strings)] == []
