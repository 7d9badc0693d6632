"""What `make wheels` left in dist/, as a user would install it. Run by `make test-wheels`."""

import contextlib
import re
import shutil
import sys
import tomllib
import urllib.request
import zipfile

import pytest
from receivers import Identity, Receiver, status
from support import ROOT, function_names, program, run

WHEELS = sorted(ROOT.glob("dist/*.whl"))
SYSTEM = ROOT / "build/minimal-system"
ALWAYS_THERE = r"(libc|libm|libz|libdl|libpthread|librt|ld-linux-[\w-]+)\.so\.\d"
each_wheel = pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: wheel.name.split("-")[3])


def interpreter_of(wheel):
    return "3." + wheel.name.split("-")[3].removeprefix("cp3")


def new_environment(python, folder):
    run(python, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def pip(python, *words):
    run(sys.executable, "-m", "pip", "--python", python, *words, timeout=900)


@contextlib.contextmanager
def behind_tls(agent, folder):
    """The Agent's address over HTTPS, and the certificate that vouches for it."""
    identity = Identity(folder)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def relay(handler):
        body = server.requests[-1].body
        passed_on = urllib.request.Request(agent.url + handler.path, body, dict(handler.headers))
        with direct.open(passed_on) as reply:
            status(reply.status)(handler)

    with Receiver(otherwise=relay, tls=identity.server()) as server:
        yield server.url, identity.certificate


def test_there_is_a_wheel_for_each_supported_interpreter():
    supported = re.search("^INTERPRETERS := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert sorted(map(interpreter_of, WHEELS)) == sorted(supported[1].split())


@each_wheel
def test_a_wheel_exports_one_symbol_needs_only_the_system_and_has_its_licences(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    [module] = tmp_path.glob("**/*.so*")
    assert run("nm", "-D", "--defined-only", "-j", module).stdout.split() == ["PyInit__native"]
    dynamic = run("readelf", "--dynamic", module).stdout
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert needed
    assert [name for name in needed if not re.fullmatch(ALWAYS_THERE, name)] == []
    assert not re.search("R(UN)?PATH", dynamic)
    licences = {path.name for path in tmp_path.glob("*.dist-info/licenses/**/*") if path.is_file()}
    assert licences == {"LICENSE", "curl.txt", "openssl.txt", "protobuf-c.txt"}


@each_wheel
def test_everything_works_from_a_wheel_and_it_uploads_over_https(wheel, tmp_path, ddprof_agent):
    python = new_environment(ROOT / f".envs/{interpreter_of(wheel)}/bin/python", tmp_path / "venv")
    pip(python, "install", "--no-index", wheel)
    with behind_tls(ddprof_agent, tmp_path) as (url, certificate):
        env = {"DDPROF_NATIVE_AGENT_URL": url, "SSL_CERT_FILE": certificate}
        result = run(python.with_name("ddprof-native"), "check", "--upload", env=env, cwd=tmp_path)
    assert "MISSING" not in result.stdout
    assert "trial" in function_names(ddprof_agent.wait()[0].profile)


def test_it_loads_beside_another_curl_openssl_and_protobuf(tmp_path, ddprof_agent):
    """With their symbols global, where they would take the place of any that we left open."""
    [wheel] = [wheel for wheel in WHEELS if interpreter_of(wheel) == "3.11"]
    python = new_environment(ROOT / ".envs/3.11/bin/python", tmp_path / "venv")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    pip(python, "install", wheel, *groups["wheel-neighbours"])
    source = """
        import ctypes, os, sys
        sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
        ctypes.CDLL("libprotobuf-c.so.1", os.RTLD_GLOBAL)
        import pycurl, ssl
        from google.protobuf.struct_pb2 import Value
        from ddprof_native import Profiler
        with Profiler(agent_url=sys.argv[1], rate=1000):
            burn()
            theirs = pycurl.Curl()
            theirs.setopt(pycurl.URL, sys.argv[1])
            theirs.setopt(pycurl.PROXY, "")
            theirs.setopt(pycurl.CAINFO, os.environ["SSL_CERT_FILE"])
            theirs.setopt(pycurl.CONNECT_ONLY, True)
            theirs.perform()
            theirs.close()
            assert Value.FromString(Value(number_value=3).SerializeToString()).number_value == 3
    """
    with behind_tls(ddprof_agent, tmp_path) as (url, certificate):
        env = {"SSL_CERT_FILE": certificate}
        assert run(python, "-c", program(source), url, env=env, cwd=tmp_path).stderr == ""
    assert "burn" in function_names(ddprof_agent.wait()[0].profile)


def test_the_main_job_on_a_system_with_no_compiler_curl_or_protobuf(tmp_path, ddprof_agent):
    unwanted = ("usr/bin/*cc", "usr/lib/*/libcurl*", "usr/lib/*/libprotobuf*")
    assert not [path for pattern in unwanted for path in SYSTEM.glob(pattern)]
    root = tmp_path / "root"
    run("cp", "-a", SYSTEM, root)
    shutil.copytree(ROOT / "dist", root / "dist")
    shutil.copy(ROOT / "examples/service.py", root)

    def inside(command, **options):
        entry = 'mount --bind /proc "$0/proc" && exec chroot "$0" env -i PATH="$1" sh -c "$2"'
        path = "/venv/bin:/usr/sbin:/usr/bin"
        return run("unshare", "--mount", "sh", "-c", entry, root, path, command, **options)

    inside("python3 -m venv /venv")
    inside("pip install --no-index --only-binary :all: -f /dist ddprof-native")
    summary = inside("ddprof-native run service.py 0.5").stderr
    assert "GET /invoice" in summary
    inside(summary.splitlines()[-1])
    assert "GET /invoice" in inside("ddprof-native report profile.pprof").stdout
    assert (root / "profile.html").stat().st_size > 10_000

    with behind_tls(ddprof_agent, tmp_path) as (url, certificate):
        service = f"DDPROF_NATIVE_ENABLED=1 DD_TRACE_AGENT_URL={url} python service.py 0.5"
        assert "certificate" in inside(service).stderr
        assert not ddprof_agent.uploads
        shutil.copy(certificate, root / "usr/local/share/ca-certificates/agent.crt")
        inside("update-ca-certificates")
        assert inside(service).stderr == ""
    [upload] = ddprof_agent.wait()
    assert upload.profile.filter(labels={"origin task name": "GET /invoice"}).total("cpu-time") > 0

    inside("pip uninstall --yes ddprof-native")
    assert not list(root.glob("venv/**/*ddprof*"))
    shutil.rmtree(root)


def test_the_source_archive_installs_outside_the_checkout_and_uninstalls(tmp_path):
    [archive] = ROOT.glob("dist/*.tar.gz")
    python = new_environment(sys.executable, tmp_path / "venv")
    pip(python, "install", "--no-cache-dir", shutil.copy(archive, tmp_path))
    command = python.with_name("ddprof-native")
    assert "burn" in run(command, "run", "-c", program("burn()"), cwd=tmp_path).stderr
    run(command, "report", "profile.pprof", "--format", "html", "-o", "a.html", cwd=tmp_path)
    pip(python, "uninstall", "--yes", "ddprof-native")
    assert not list(tmp_path.glob("venv/**/*ddprof*"))
