"""Clients that misbehave get nothing, and cost neither the sampler nor the application anything."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from listening import (
    BUSY,
    DUMP,
    EXPIRED,
    HELLO,
    MALFORMED,
    OK,
    OTHER_VERSION,
    RECORD,
    WATCH,
    connect,
    obeying,
    our_threads,
    read_to_end,
    refusal,
    request,
    switches,
    wait_for_socket,
    wait_until_asleep,
)
from support import wait_until

from ddprof_native._commands.live import connection


def test_only_the_fixed_requests_are_taken():
    answers = [
        (request(HELLO), OK),
        (request(HELLO, version=2), OTHER_VERSION),
        (request(DUMP, flags=1), EXPIRED),
        (request(0), MALFORMED),
        (request(5), MALFORMED),
        (request(DUMP, 1), MALFORMED),
        (request(DUMP, flags=4), MALFORMED),
        (request(RECORD, 0), MALFORMED),
        (request(RECORD, 600_001), MALFORMED),
        (request(WATCH, 2**32 - 1), MALFORMED),
        (b"GET / HTTP/1.1\r\nHost: test\r\n\r\n", MALFORMED),
        (bytes(1 << 20), MALFORMED),
    ]
    with obeying() as target:
        for sending, expected in answers:
            assert read_to_end(connect(target.pid, sending)) == expected, sending[:24]
        assert our_threads(target.pid).keys() == {"control"}


def test_four_clients_may_sample_and_a_recording_ends_when_its_client_goes(tmp_path):
    with obeying() as target:
        with contextlib.ExitStack() as stack:
            for expected in OK, OK, OK, OK, BUSY:
                client = stack.enter_context(connect(target.pid, request(WATCH, 600_000)))
                assert client.recv(1) == expected
            assert "has too many clients" in refusal("record", target.pid, cwd=tmp_path)
            assert connection.dump(connection.Process(target.pid, ""))["pid"] == target.pid
        wait_until(lambda: our_threads(target.pid).keys() == {"control"})


@pytest.fixture
def profiled(tmp_path):
    with obeying({}, listens=False, cwd=tmp_path) as target:
        target.do("""
            import ddprof_native
            from support import wait_until
            profiler = ddprof_native.Profiler(output_prefix="own")
            profiler.start()
            def ticks():
                return profiler.stats()["ticks"]
            def wait_for_ticks():
                goal = ticks() + 5
                wait_until(lambda: ticks() >= goal)
        """)
        wait_for_socket(target.pid)
        yield target
        assert target.end() == (0, "")


def test_beside_100_silent_clients_ticks_go_on_and_a_dump_is_answered(profiled):
    silent = [connect(profiled.pid, request(DUMP)[: n % 24]) for n in range(100)]
    profiled.do("wait_for_ticks()")
    assert len(list((our_threads(profiled.pid)["control"] / "fd").iterdir())) <= 16 + 8
    assert connection.dump(connection.Process(profiled.pid, ""))["pid"] == profiled.pid
    assert set(map(read_to_end, silent)) == {b""}


def test_100_dumps_at_once_are_each_answered_and_never_wake_the_application(profiled):
    main_thread = Path(f"/proc/{profiled.pid}/task/{profiled.pid}")
    before = wait_until_asleep(main_thread)
    clients = [connect(profiled.pid, request(DUMP)) for _ in range(100)]
    answers = list(map(read_to_end, clients))
    assert switches(main_thread) == before
    assert all(answer.startswith(OK) and b"<module>" in answer for answer in answers)


def test_a_flood_of_garbage_gets_a_small_share_of_a_core_and_ticks_go_on(profiled):
    """A busy machine can only lower that share."""

    def flood(seed):
        chance, sent = random.Random(seed), 0
        while not (sent and is_over):
            garbage = chance.randbytes(chance.randrange(24, 4096))
            assert read_to_end(connect(profiled.pid, garbage)) in (MALFORMED, b"")
            sent += 1
        return sent

    def control_seconds():
        return int((control / "schedstat").read_text().split()[0]) / 1e9

    control, is_over = our_threads(profiled.pid)["control"], False
    start, cpu_before = time.monotonic(), control_seconds()
    with ThreadPoolExecutor(100) as pool:
        try:
            floods = [pool.submit(flood, seed) for seed in range(100)]
            profiled.do("for _ in range(10): wait_for_ticks()")
        finally:
            is_over = True
        sent = sum(each.result() for each in floods)
    seconds = time.monotonic() - start
    assert 100 <= sent <= 640 * (seconds + 0.2)
    assert control_seconds() - cpu_before < 0.1 * seconds
