"""What an upload tells Datadog beside the profile: the container, the commit and the libraries."""

import email.parser
import gzip
import json
import os
import shutil
import sys

import pytest
from receivers import Receiver
from support import TIMEOUT, run_code

from ddprof_native import Profiler
from ddprof_native._config import container

DOCKER = "3726184226f5d3147c25fdeab5b60097e378e8a720503a5e19ecfdf29f869860"
POD = "34dc0b5e-626f-2c5c-4c51-70e34b10e765"
TASK = "34dc0b5e626f2c5c4c5170e34b10e765-1234567890"


def upload(agent, **settings):
    with Profiler(agent_url=agent.url, upload_timeout=TIMEOUT, **settings):
        pass
    return agent.wait()[-1]


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """The file that stands for /proc/self/cgroup, in a cgroup namespace of our own."""
    monkeypatch.setattr(container, "CGROUP_FILE", str(tmp_path / "cgroup"))
    monkeypatch.setattr(container, "CGROUP_NAMESPACE", str(tmp_path))
    monkeypatch.setattr(container, "CGROUP_ROOT", str(tmp_path))
    return tmp_path / "cgroup"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"/docker/{DOCKER}", DOCKER),
        (f"/kubepods/besteffort/pod{POD}/{DOCKER} ", DOCKER),
        (f"/system.slice/cri-containerd-{DOCKER}.scope", DOCKER),
        (f"/machine.slice/libpod-{DOCKER}.scope/container", DOCKER),
        (f"/kubepods/pod{POD.replace('-', '_')}", POD.replace("-", "_")),
        (f"/garden/{POD[:28]}", POD[:28]),
        (f"/ecs/{TASK[:32]}/{TASK}", TASK),
        (f"/docker/{DOCKER}/init", None),
        (f"/docker/{DOCKER.upper()}", None),
        ("/" + "x" * 64, None),
        ("/user.slice/user-1000.slice/session-2.scope", None),
    ],
)
def test_the_container_is_found_in_its_cgroup(path, expected, cgroups):
    cgroups.write_text(f"junk\n13:rdma:/\n12:cpu,cpuacct:{path}\n")
    assert container.container_id() == expected


def test_the_agent_is_told_the_container(cgroups, ddprof_agent, monkeypatch):
    cgroups.write_text(f"0::/docker/{DOCKER}\n")
    monkeypatch.setenv("DD_EXTERNAL_ENV", "it-false,cn-shop")
    headers = upload(ddprof_agent).headers
    assert headers["Datadog-Container-ID"] == DOCKER
    assert headers["Datadog-Entity-ID"] == f"ci-{DOCKER}"
    assert headers["Datadog-External-Env"] == "it-false,cn-shop"


def test_a_hidden_container_goes_by_its_cgroups_inode(cgroups, monkeypatch):
    assert container.datadog_headers() == {}
    (group := cgroups.parent / "memory/shop").mkdir(parents=True)
    for content, folder in [("0::/", cgroups.parent), ("0::/\n4:memory:/shop", group)]:
        cgroups.write_text(content)
        assert container.datadog_headers() == {"Datadog-Entity-ID": f"in-{folder.stat().st_ino}"}
    monkeypatch.setattr(container, "_HOST_NAMESPACE_INODE", cgroups.parent.stat().st_ino)
    assert container.datadog_headers() == {}


def test_a_variable_cannot_add_a_header(ddprof_agent, monkeypatch):
    monkeypatch.setenv("DD_EXTERNAL_ENV", "a\r\nDD-API-KEY: b")
    headers = upload(ddprof_agent).headers
    assert "DD-API-KEY" not in headers and "Datadog-External-Env" not in headers


def test_git_tags_come_without_credentials_and_can_be_turned_off(ddprof_agent, monkeypatch):
    monkeypatch.setenv("DD_TAGS", "git.commit.sha:old,git.repository_url:git@git.invalid:shop")
    monkeypatch.setenv("DD_GIT_COMMIT_SHA", "c0ffee")
    tags = upload(ddprof_agent).tags
    assert (tags["git.commit.sha"], tags["git.repository_url"]) == ("c0ffee", "git.invalid:shop")
    monkeypatch.setenv("DD_TRACE_GIT_METADATA_ENABLED", "False")
    assert not [key for key in upload(ddprof_agent).tags if key.startswith("git.")]


def test_info_has_the_settings_but_no_text_of_the_users(ddprof_agent, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/srv/My App/Run,it.py"])
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    event = upload(ddprof_agent, rate=50, timeline=False, otlp_headers={"Key": "hunter2"}).event
    settings = event["info"]["profiler"]["settings"]
    assert (settings["rate"], settings["timeline"]) == (50, False)
    assert "hunter2" not in json.dumps(event)
    assert event["process_tags"].startswith("entrypoint.basedir:my_app,entrypoint.name:run_it,")
    assert event["process_tags"].endswith(",svc.auto:run_it")


def provenance(**settings):
    with Receiver() as agent, Profiler(agent_url=agent.url, upload_timeout=TIMEOUT, **settings):
        pass
    [request] = agent.requests
    return provenance_in(request)


def provenance_in(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    for part in email.parser.BytesParser().parsebytes(head + request.body).get_payload():
        if part.get_filename() == "code-provenance.json":
            entries = json.loads(gzip.decompress(part.get_payload(decode=True)))["v1"]
            return {entry.pop("name"): entry for entry in entries}
    return None


def test_code_provenance_lists_what_is_installed(tmp_path, monkeypatch):
    site = tmp_path / 'é "site-packages'
    files = {
        "My_Shop-1.0.dist-info/METADATA": "Name: My_Shop\r\nVersion: 1.0\r\n\r\nName: other",
        "My_Shop-1.0.dist-info/RECORD": "shop/a/b.py,,\r\nshop/__init__.py,,\r\n../../bin/x.py,,",
        "shop/__init__.py": "",
        "cloud-2.dist-info/METADATA": "Metadata-Version: 2.1\nName: cloud\nVersion: 2",
        "cloud-2.dist-info/RECORD": "corp/cloud/__init__.py,x,1\ncorp/cloud/a.py,,\nlone.py,,\n",
        "corp/cloud/__init__.py": "",
        "debian.egg-info/PKG-INFO": "Name: debian\nVersion: 3\n",
        "debian.egg-info/top_level.txt": "deb\nmissing\n\n",
        "deb.py": "",
        "broken.dist-info/METADATA": "Name: br\udcffken\nVersion: 1",
        "broken.dist-info/RECORD": f"broken.py,,\n\0\udcff.py\n{'x/' * 5000}.py\n.py",
        "empty.dist-info/RECORD": "",
    }
    for name, content in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(os.fsencode(content))
    os.mkfifo(site / "empty.dist-info/top_level.txt")
    monkeypatch.syspath_prepend(site)
    shutil.copytree(site / "debian.egg-info", tmp_path / "built-here.egg-info")
    (tmp_path / "built-here.egg-info/PKG-INFO").write_text("Name: app\nVersion: 1\n")
    (tmp_path / "deb.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("DD_MAIN_PACKAGE", "my-shop")

    found = provenance()
    ours = {
        name: list(entry.values()) for name, entry in found.items() if str(tmp_path) in str(entry)
    }
    assert ours == {
        "My_Shop": ["", "1.0", [f"{site}/shop"]],
        "cloud": ["library", "2", [f"{site}/corp/cloud", f"{site}/lone.py"]],
        "debian": ["library", "3", [f"{site}/deb.py"]],
    }
    assert os.path.dirname(pytest.__file__) in found["pytest"]["paths"]
    importer = sys.modules["importlib._bootstrap"].module_from_spec.__code__.co_filename
    assert {os.path.dirname(os.__file__), importer} <= set(found["stdlib"]["paths"])


def test_a_forked_child_reuses_its_parents_search(tmp_path):
    (info := tmp_path / "gone-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: gone\nVersion: 1")
    (info / "RECORD").write_text("gone.py,,")
    source = f"""
        import os, sys
        from ddprof_native import Profiler
        sys.path.append({str(tmp_path)!r})
        with Profiler(upload_timeout=120) as profiler:
            profiler.flush()
            os.unlink({str(info / "RECORD")!r})
            if os.fork():
                os.wait()
    """
    with Receiver() as agent:
        run_code(source, env={"DD_TRACE_AGENT_URL": agent.url})
    assert ["gone" in provenance_in(request) for request in agent.requests] == [True] * 3


def test_code_provenance_can_be_turned_off():
    assert provenance(code_provenance=False) is None
