"""Contention, deadlocks and exceptions in the text report."""

from dataclasses import replace

import pytest
from incidents import (
    CONTENDED,
    DEADLOCKED,
    HOLD,
    RAISED,
    RAISING,
    WAIT,
    held,
    incident,
    raised,
    waited,
)
from pages import MS, SHOP, profile_of, sample, stack, write_page
from reporting import collapsed_stacks, section, text_of

from ddprof_native import Sample


def test_each_lock_has_the_lines_that_waited_and_those_that_held_it():
    text = text_of(incident(CONTENDED))

    assert section(text, "Lock contention: 1.30 s of waiting") == [
        "1.00 s Pool._lock",
        "800.0 ms 80.0% waited in checkout srv/app.py:12, for GET /a (75%) and GET /b (25%)",
        "200.0 ms 20.0% waited in give_back srv/app.py:20",
        "400.0 ms 80.0% held in refresh srv/app.py:40, in requests's get, for GET /c",
        "75.0 ms 15.0% held by an unknown holder as after a bare acquire()",
        "25.0 ms 5.0% passing to its next owner",
        "300.0 ms limit",
        "300.0 ms 100.0% waited in fetch srv/app.py:7",
        "300.0 ms 100.0% held in fetch srv/app.py:8, in asyncio's sleep",
    ]
    assert "By lock name" not in text_of(incident(CONTENDED), "wall-time")


def test_a_filter_keeps_the_holders_and_the_other_members(command):
    incident(CONTENDED + DEADLOCKED).save("in.pprof")
    only = "--label", "trace endpoint=GET /a"
    text = command("report", "in.pprof", *only).out

    locks = section(text, "Lock contention: 1.50 s")
    assert any("held in refresh" in row for row in locks)
    assert locks[-1] == "The holders are those of all waits, whatever the filters keep."
    assert any("thread right" in row for row in section(text, "Deadlocks: 1"))
    assert "give_back" not in text


def test_deadlocks_come_first_with_where_each_member_stands():
    text = text_of(incident(CONTENDED + DEADLOCKED))

    assert text.startswith("Deadlocks: 2\n")
    assert section(text, "Deadlocks") == [
        "900.0 ms deadlock 1",
        "thread left waits for the lock b in ab srv/app.py:5, for GET /a",
        "thread right waits for the lock a in ba srv/app.py:9",
        "500.0 ms deadlock 2",
        "tasks Task-10, Task-11 and 3 more wait in ring srv/app.py:30",
    ]


def test_deadlocked_threads_of_one_name_are_told_apart():
    samples = [
        replace(each, labels=each.labels | {"thread name": "worker", "thread native id": 70 + n})
        for n, each in enumerate(DEADLOCKED[:2])
    ]
    rows = section(text_of(incident(samples)), "Deadlocks: 1")

    assert [row.partition(" waits")[0] for row in rows[1:]] == [
        "thread worker #70",
        "thread worker #71",
    ]


def test_one_number_in_two_processes_is_two_deadlocks_and_like_ones_are_listed_once():
    samples = [
        replace(each, labels=each.labels | {"process id": pid})
        for pid in ("7", "8")
        for each in DEADLOCKED[:2]
    ]
    rows = section(text_of(incident(samples)), "Deadlocks: 2")

    assert rows[0] == "900.0 ms deadlock 1 of pid 7 and 1 more in the same places"
    assert len(rows) == 3


def test_exceptions_are_counted_by_type_and_line_however_rare():
    assert section(text_of(incident(RAISING)), "Exceptions: about 10,002 raised") == [
        "10,000 KeyError",
        "9,000 90.0% in look_up srv/app.py:14, for GET /a",
        "1,000 10.0% in parse srv/app.py:22, in json's loads",
        "2 db.Timeout",
        "2 100.0% in connect srv/app.py:31",
    ]


def test_the_sections_stay_short_and_account_for_what_they_leave_out():
    samples = []
    for n in range(20):
        for line in range(1, 11):
            samples += waited(f"f@{line}", 10, f"lock{n}"), held(f"g@{line}", 10, f"lock{n}")
            samples.append(raised(f"f@{line}", 1, f"Error{n}"))
            samples.append(sample(f"d{n}@{line}", 0, 9, "blocked", f"t{line}", deadlock=n + 1))
    text = text_of(incident(samples), top=4)

    locks, errors, stuck = (section(text, title) for title in ("Lock c", "Exceptions", "Deadl"))
    assert (len(locks), locks[-1]) == (19, "(18 more locks, with 1.80 s)")
    assert locks[4] == "70.0 ms 70.0% waited in 7 other places"
    assert (len(errors), errors[-1]) == (11, "(18 more types, with 180)")
    assert stuck[-2:] == ["others wait in 4 more places", "(18 more deadlocks)"]


@pytest.mark.parametrize("sample_type", ["cpu-time", "wall-time"])
def test_empty_columns_change_nothing(sample_type, tmp_path):
    with_columns = incident(SHOP.samples)

    assert text_of(with_columns, sample_type) == text_of(SHOP, sample_type)
    pages = (
        write_page(each, tmp_path / "p", sample_type).read_text() for each in (SHOP, with_columns)
    )
    assert len(set(pages)) == 1


def test_an_empty_type_can_still_be_asked_for():
    assert "No lock waits were sampled." in text_of(incident(SHOP.samples), WAIT)


@pytest.mark.parametrize(
    ("names", "total"),
    [
        (["lock", "Locks", "lock_wait", "contention"], 1300 * MS),
        (["hold", "holders", "lock-hold"], 800 * MS),
        (["exception", "exceptions"], 10_002),
    ],
)
def test_types_have_short_names(names, total, command):
    incident(CONTENDED + RAISING).save("in.pprof")
    for name in names:
        out = command("report", "in.pprof", "--type", name, "--format", "collapsed").out
        assert collapsed_stacks(out).total() == total


def test_a_diff_of_lock_waits_names_the_lock(command):
    incident(CONTENDED).save("base.pprof")
    incident([*CONTENDED, waited("main fetch", 300, "limit")]).save("new.pprof")
    out = command("diff", "base.pprof", "new.pprof", "--type", "lock").out

    assert section(out, "Largest changes by lock name")[1:] == [
        "300.0 ms 600.0 ms +300.0 ms +100.0% limit"
    ]


def test_ddtraces_sampled_acquires_and_raises_do_not_pass_for_contention_or_totals(command):
    labels = {"thread name": "MainThread", "lock name": "app.py:3:lock"}
    values = {WAIT: 2 * MS, HOLD: 5 * MS, RAISED: 1}
    incident([Sample(stack("main"), values, labels)]).save("dd.pprof")
    text = command("report", "dd.pprof", "--type", "lock").out

    assert "Lock contention" not in text
    assert "Exceptions: about" not in text
    assert "Total lock holds: 5.0 ms" in text
    assert section(text, "By lock name")[1] == "2.0 ms 100.0% app.py:3:lock"


def test_lock_means_the_delay_of_a_go_profile(command):
    values = {"delay": 7 * MS, "contentions": 3}
    units = {"delay": "nanoseconds", "contentions": "count"}
    profile_of([Sample(stack("sync:Unlock"), values, {})], units).save("go.pprof")

    assert "by delay" in command("report", "go.pprof", "--type", "lock").out


def test_names_stay_text():
    name = "a\x1b[2J\r\n\u202e"
    samples = [waited("f", 5, name, thread=name, deadlock=1, trace_endpoint=name)]
    text = text_of(incident([*samples, held("g", 5, name), raised("h", 1, name)]))

    assert text.replace("\n", "").isprintable()
    for title in "Deadlocks", "Lock contention", "Exceptions":
        assert any(r"a\x1b[2J\r\n\u202e" in row for row in section(text, title))
