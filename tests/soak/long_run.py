"""A long `run` of a traced service with 300 clients: `long_run.py SECONDS [RUN'S OPTIONS]`.

Each request has a task, a span and the label `endpoint`. The run fails unless the profile has every
endpoint and stall, its timeline is even from start to end, and memory stays bounded.
"""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import ddprof_native

CLIENTS = 300
REQUEST_SECONDS = 0.05
STALL_SECONDS = 0.3
SECONDS_BETWEEN_STALLS = 5
PERIODS = 10  # each has endpoints of its own
ALLOWED_RSS = 256 << 20
MIB = 1 << 20


async def serve(listener, truth_path):
    sys.path.append(str(Path(sys.prefix, "tracers")))
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import SpanKind

    tracer = TracerProvider().get_tracer("soak")
    stalls, served, gone = {}, Counter(), asyncio.Queue()

    async def handle(path):
        with (
            tracer.start_as_current_span(path, kind=SpanKind.SERVER),
            ddprof_native.labels(endpoint=path),
        ):
            start = time.time_ns()
            if path.startswith("/stall"):
                time.sleep(STALL_SECONDS)
                stalls[path] = start, time.time_ns()
            elif path.startswith("/report"):
                await asyncio.to_thread(time.sleep, 0.002)
            await asyncio.sleep(REQUEST_SECONDS)
            served[path] += 1

    async def connection(reader, writer):
        while line := await reader.readline():
            await asyncio.create_task(handle(line.decode().strip()))
            writer.write(b"ok\n")
        writer.close()
        gone.put_nowait(writer)

    await asyncio.start_server(connection, sock=listener, backlog=CLIENTS + 1)
    for _ in range(CLIENTS + 1):
        await gone.get()
    truth = {"stalls": stalls, "served": served, "cpu": time.thread_time_ns()}
    Path(truth_path).write_text(json.dumps(truth))


async def load(port, seconds):
    start = time.monotonic()

    async def client(paths, pause):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for path in paths:
            await asyncio.sleep(min(pause, start + seconds - time.monotonic()))
            if (elapsed := time.monotonic() - start) >= seconds:
                break
            writer.write(f"{path}/{int(PERIODS * elapsed / seconds)}\n".encode())
            await reader.readline()
        writer.close()

    usual = ["/report", *(f"/page{number}" for number in range(9))]
    await asyncio.gather(
        client((f"/stall{number}" for number in itertools.count()), SECONDS_BETWEEN_STALLS),
        *(client(itertools.repeat(usual[n % len(usual)]), 0) for n in range(CLIENTS)),
    )


def status_of(folder, field):
    return int((folder / "status").read_text().partition(f"\n{field}:")[2].split()[0])


def watch(service, until):
    """The peak RSS so far in each period, the CPU of our threads, and the sampler's longest pause.

    A pause is CPU that the sampler uses with no sleep, so a busy machine does not lengthen it.
    """
    process, threads = Path(f"/proc/{service.pid}"), {}
    while "ddprof-sampler" not in threads:
        assert service.poll() is None
        threads = {(t / "comm").read_text().strip(): t for t in (process / "task").iterdir()}
        time.sleep(0.5)

    def cpu_of(name):
        return int((threads[name] / "schedstat").read_text().split()[0])

    peaks, longest, sleeps, awake_since = [], 0, None, 0
    start = time.monotonic()
    for period in range(1, PERIODS + 1):
        while time.monotonic() < start + (until - start) * period / PERIODS:
            cpu = cpu_of("ddprof-sampler")
            now = status_of(threads["ddprof-sampler"], "voluntary_ctxt_switches")
            if now != sleeps:
                sleeps, awake_since = now, cpu
            longest = max(longest, cpu - awake_since)
            time.sleep(0.002)
        peaks.append(status_of(process, "VmHWM") << 10)
    return peaks, {name: cpu_of(name) for name in threads if name.startswith("ddprof")}, longest


def wall_by(samples, key):
    sums = Counter()
    for sample in samples:
        sums[sample.labels.get(key)] += sample.values["wall-time"]
    return sums


def check_endpoints(samples, served):
    for key in ("endpoint", "trace endpoint"):
        sums = wall_by(samples, key)
        assert not (lost := [path for path in served if not sums[path]]), (key, lost)
    assert not [s for s in samples if s.labels.get("overflow") == "labels"]
    print(f"{sum(served.values()):,} requests; all {len(served)} endpoints have both labels")


def check_stalls(samples, stalls):
    shares = []
    stalled = [s for s in samples if "loop stall" in s.labels and s.values["wall-time"]]
    for path, (start, end) in stalls.items():
        own = [s for s in stalled if s.labels.get("endpoint") == path]
        assert own, f"{path} is not a stall"
        longest = max(own, key=lambda sample: sample.values["wall-time"])
        assert longest.labels["trace endpoint"] == path
        assert {"task name", "span id"} <= set(longest.labels)
        assert start < longest.labels["end_timestamp_ns"] - longest.values["wall-time"] // 2 < end
        shares.append(sum(sample.values["wall-time"] for sample in own) / (end - start))
    print(f"all {len(stalls)} stalls, at {min(shares):.0%} to {max(shares):.0%} of their length")


def check_timeline(profile, samples):
    start, length = profile._header.start_ns, profile._header.duration_ns
    main = [s for s in samples if s.labels.get("thread name") == "MainThread"]
    awake = [s for s in main if s.labels.get("thread state") not in (None, "awaiting")]
    assert abs(sum(s.values["wall-time"] for s in awake) / length - 1) < 0.001
    for what, rows in (("thread", awake), ("task", [s for s in main if "span id" in s.labels])):
        ends = sorted(filter(None, (s.labels.get("end_timestamp_ns") for s in rows)))
        counts = Counter(min((end - start) * PERIODS // length, PERIODS - 1) for end in ends)
        gap = max(b - a for a, b in itertools.pairwise([start, *ends, start + length]))
        counts = [counts[period] for period in range(PERIODS)]
        print(f"timestamps of the {what} by period: {counts}; longest gap {gap / 1e9:.2f} s")
        assert min(counts) > max(counts) / 4
        assert gap < 5e9


def main(seconds, options):
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
        output, truth_path = Path(folder, "run.pprof"), Path(folder, "truth.json")
        run = [sys.executable, "-m", "ddprof_native", "run", "-o", output, *options, __file__]
        until = time.monotonic() + seconds
        port = server.getsockname()[1]
        with (
            subprocess.Popen(
                [*run, "serve", str(server.fileno()), truth_path],
                pass_fds=[server.fileno()],
            ) as service,
            subprocess.Popen([sys.executable, __file__, "load", str(port), str(seconds)]) as client,
        ):
            peaks, cpu, pause = watch(service, until)
        assert service.returncode == client.returncode == 0
        truth = json.loads(truth_path.read_text())
        print(f"peak RSS by period, MiB: {[peak // MIB for peak in peaks]}")
        print(f"file {os.path.getsize(output) / MIB:.1f} MiB; longest pause {pause / 1e6:.0f} ms")
        cpu["the service"] = truth["cpu"]
        print("CPU:", ", ".join(f"{name} {used / 1e9:.1f} s" for name, used in cpu.items()))
        profile = ddprof_native.Profile.load(output)
    samples = profile.samples
    check_endpoints(samples, truth["served"])
    check_stalls(samples, truth["stalls"])
    check_timeline(profile, samples)
    assert not [sample for sample in samples if "deadlock" in sample.labels]
    assert peaks[-1] < ALLOWED_RSS


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", descriptor, path]:
            asyncio.run(serve(socket.socket(fileno=int(descriptor)), path))
        case ["load", port, seconds]:
            asyncio.run(load(int(port), float(seconds)))
        case [seconds, *options]:
            main(float(seconds), options)
