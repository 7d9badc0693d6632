"""The real proxy of Datadog's Agent passes a profile on to an intake, which is a stand-in."""

import re

import pytest
from exported import serve
from parts import running
from receivers import Receiver, outcomes, status
from support import TIMEOUT, messages, wait_until

from ddprof_native import Profile, Profiler
from ddprof_native._config import container
from ddprof_native._pytest.upload import parse_upload

CONTAINER = "3726184226f5d3147c25fdeab5b60097e378e8a720503a5e19ecfdf29f869860"


@pytest.fixture
def agent_for(tmp_path_factory, request):
    """Starts an Agent, and gives its URLs."""

    def start(intake):
        folder = tmp_path_factory.mktemp("agent")
        agent = running("agent", intake.url, folder / "apm.socket", folder=folder)
        wait_for = agent.__enter__()
        request.addfinalizer(lambda: agent.__exit__(None, None, None))
        address = wait_for("out", re.compile(r"(127\.0\.0\.1:\d+)\n").match)[1]
        return {"tcp": f"http://{address}", "socket": f"unix://{folder}/apm.socket"}

    return start


@pytest.mark.parametrize("transport", ["tcp", "socket"])
def test_the_intake_gets_the_files_profile_and_the_container(
    transport, agent_for, tmp_path, monkeypatch
):
    (cgroups := tmp_path / "cgroup").write_text(f"0::/docker/{CONTAINER}\n")
    monkeypatch.setattr(container, "CGROUP_FILE", str(cgroups))
    settings = {"service": "shop", "rate": 1000, "upload_timeout": TIMEOUT, "upload_interval": 1800}
    with Receiver(otherwise=status(202)) as intake:
        url = agent_for(intake)[transport]
        with Profiler(agent_url=url, output_prefix=tmp_path / "same", **settings) as profiler:
            serve(profiler)
    [request] = intake.requests
    assert (outcomes(profiler), request.path) == ((2, 0, 0), "/api/v2/profile")
    assert request.headers["DD-API-KEY"] == "test-key"
    assert request.headers["X-Datadog-Container-Tags"] == f"container_id:{CONTAINER}"
    upload = parse_upload(request.headers, request.body)
    saved = Profile.load(*tmp_path.glob("same.*.pprof"))
    assert upload.tags["service"] == "shop"
    for name in ("cpu-time", "wall-time"):
        assert upload.profile.total(name) == saved.total(name) > 0


@pytest.mark.parametrize(
    ("code", "expected", "attempts"), [(503, (1, 0, 0), 2), (403, (0, 1, 0), 1)]
)
def test_the_intakes_verdict_comes_back(code, expected, attempts, agent_for, capfd):
    with Receiver(status(code), otherwise=status(202)) as intake:
        url = agent_for(intake)["tcp"]
        profiler = Profiler(agent_url=url, upload_timeout=TIMEOUT, upload_interval=1800)
        profiler.start()
        try:
            profiler.flush()
            wait_until(lambda: any(outcomes(profiler)))
        finally:
            profiler.stop(flush=False)
    assert outcomes(profiler) == expected
    assert [request.body for request in intake.requests] == [intake.requests[0].body] * attempts
    assert f"HTTP status {code}" in messages(capfd.readouterr().err)[0]
