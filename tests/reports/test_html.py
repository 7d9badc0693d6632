"""The HTML report as a file. test_html_page.py has what it does in a browser."""

import asyncio
import base64
import json
import random
import re
import zlib
from html.parser import HTMLParser

import endpoint_profiles
import pytest
import uvloop
from pages import LOOP, SHOP, profile_of, sample, stack, write_page
from request_pages import SLOW, service
from sampling import after_ticks, burn_ticks

from ddprof_native import Frame, Profile, Sample, record
from ddprof_native.reports._html.report import HtmlReport


class Unpacked:
    """Reads a page's data back, slowly and plainly."""

    def __init__(self, path):
        self.html = path.read_text()
        index, packed = re.findall(r'<script type="application/[^>]*>([^<]*)<', self.html)
        self.index = json.loads(index)
        self.bytes = zlib.decompress(base64.b64decode(packed))
        at = self.index["textBytes"]
        self.text, self.columns = json.loads(self.bytes[:at]), {}
        for layout in self.index["columns"]:
            length, least = layout["length"], layout["least"]
            planes = self.bytes[at : (at := at + length * layout["width"])]
            values = (int.from_bytes(planes[i::length], "little") for i in range(length))
            self.columns[layout["name"]] = [least + value for value in values]

    def task_codes(self):
        names = [None, *(function[0] for function in self.index["functions"])]
        codes = (names[code] for code in self.columns["coroutineOf"])
        return dict(zip(self.text["tasks"], codes, strict=True))


@pytest.fixture
def unpack(tmp_path):
    return lambda profile: Unpacked(write_page(profile, tmp_path / "report.html"))


@pytest.mark.parametrize("seed", range(20))
def test_every_value_is_embedded_exactly(seed, unpack):
    chance = random.Random(seed)
    low, high = chance.choice([0, -1, -(2**63)]), chance.choice([0, 255, 256, 2**31, 2**63 - 1])
    values = [low, high, *(chance.randint(low, high) for _ in range(50))]
    samples = (Sample((Frame("f"),), {"things": value}, {}) for value in values)
    assert unpack(profile_of(samples, {"things": "count"})).columns["values0"] == values


def test_what_was_filtered_out_is_nowhere_in_the_file(unpack):
    whole, part = unpack(SHOP), unpack(SHOP.filter(labels={"tenant": "acme"}))
    for secret in "globex", "charge", "pool_0":
        assert secret in whole.html or secret.encode() in whole.bytes
        assert secret not in part.html
        assert secret.encode() not in part.bytes


def test_names_and_the_title_make_no_markup(tmp_path):
    class Tags(HTMLParser):
        def __init__(self, path):
            super().__init__()
            self.tags = []
            self.feed(path.read_text())

        def handle_starttag(self, tag, attributes):
            self.tags.append(tag)

    def page(name):
        profile = profile_of([sample((Frame(name, name, module=name),), 0, 1, thread=name)])
        return write_page(profile, tmp_path / "report.html", title=name)

    plain = Tags(page("plain")).tags
    for name in "</script></title><img src=x>", "<!--<script>", "$script \x1b[2J \udc80":
        assert Tags(page(name)).tags == plain
        assert "\x1b" not in page(name).read_text()


def test_it_takes_samples_one_by_one_as_any_collector_does(tmp_path):
    report = HtmlReport()
    report.collect(sample("main", 0, 5))
    report.collect_failed_sample()
    report.export(tmp_path / "report.html")
    page = Unpacked(tmp_path / "report.html")
    assert sum(page.columns["values0"]) == 5_000_000
    assert page.index["about"] == "Unreadable: 1 of 2 samples (50.0%)"


def test_only_listed_requests_keep_an_identity_however_many_there_are(unpack):
    few, many = unpack(service(100)), unpack(service(1000))
    assert len(few.columns["sizes"]) == len(many.columns["sizes"])  # the label sets
    assert "request id" not in dict(many.text["labels"])
    listed = many.text["requests"]["endpoints"][0]["requests"]
    assert (len(listed), listed[0]["id"]) == (25, str(SLOW))
    request_of = [many.columns["requestOf"][each] for each in many.columns["setOf"]]
    assert request_of.count(listed[0]["number"]) == 5


def test_a_filter_leaves_nothing_of_other_endpoints_and_requests(unpack):
    whole, part = unpack(service()), unpack(service().filter(labels={"request id": SLOW}))
    for secret in b"export", b"traced", b'"1000"':
        assert secret in whole.bytes
        assert secret not in part.bytes + json.dumps(part.index).encode()
    [endpoint] = part.text["requests"]["endpoints"]
    assert (endpoint["count"], endpoint["cpu"], endpoint["typical"]) == (100, None, [])


@pytest.mark.parametrize("seed", range(5))
def test_each_bar_of_a_histogram_counts_the_requests_between_its_ends(seed, unpack):
    chance = random.Random(seed)
    durations = [int(10 ** chance.uniform(2 * seed, 9)) - 1 for _ in range(300)]
    requests = [(n + 1, endpoint_profiles.EPOCH, each) for n, each in enumerate(durations)]
    profile = endpoint_profiles.profile_of([], endpoint_profiles.comment("GET /x", requests))
    bars = unpack(profile).text["requests"]["endpoints"][0]["bars"]
    assert 10 < len(bars) <= 40
    assert sum(count for *_, count in bars) == len(durations)
    for low, high, count in bars:
        assert count == sum(low <= each < high for each in durations)


def test_the_endpoints_beyond_the_limit_are_counted(unpack):
    comments = [endpoint_profiles.comment(f"GET /{n}", [(n, 1, n)]) for n in range(1, 204)]
    requests = unpack(endpoint_profiles.profile_of([], *comments)).text["requests"]
    assert [each["name"] for each in requests["endpoints"]][::199] == ["GET /203", "GET /4"]
    assert requests["notes"] == ["Not listed: 3 endpoints with less latency in all."]


def tasks_of(stacks_by_task):
    return profile_of(
        sample(frames, 0, 1, "awaiting", task_id=number, task_name=name)
        for number, (name, stacks) in enumerate(stacks_by_task.items())
        for frames in stacks
    )


def test_a_task_seen_in_one_place_goes_with_those_seen_in_more(unpack):
    parent = f"{LOOP} parent@2"
    both = [f"{parent} child@5 read asyncio:sleep", f"{parent} child@6 write"]
    tasks = {"a": both, "b": both[:1], "c": both[1:], "p": [f"{LOOP} parent@1"]}
    expected = {"a": "child", "b": "child", "c": "child", "p": "parent"}
    assert unpack(tasks_of(tasks)).task_codes() == expected


def test_a_jobs_task_is_known_by_its_own_code_and_not_its_synchronous_callers(unpack):
    stack = "serve <executor> view offload <executor> work"
    job = sample(stack, 0, 1, origin_task_id=1, origin_task_name="a")
    assert unpack(profile_of([job])).task_codes() == {"a": "view"}


def test_a_job_in_another_process_is_tied_to_its_task(unpack, tmp_path):
    job = Sample(
        (*stack("view offload"), Frame("<process pool>"), *stack("work")),
        {"cpu-time": 1, "wall-time": 1},
        sample("", 0, 1, origin_task_id=1, origin_task_name="a", origin_process_id=10).labels,
    )
    waits = sample(f"{LOOP} view offload", 0, 1, "awaiting", task_id=1, task_name="a")
    paths = [tmp_path / "10.pprof", tmp_path / "11.pprof"]
    for path, each in zip(paths, (waits, job), strict=True):
        profile_of([each], comments=(f"process={path.stem}:1",)).save(path)
    page = unpack(Profile.load(*paths))
    assert page.task_codes() == {"a": "view"}
    assert (page.columns["taskOf"], page.columns["originOf"]) == ([1, 0], [0, 1])


def test_a_task_keeps_its_code_when_another_comes_to_await_it(unpack):
    stacks = [f"{LOOP} parent child asyncio:sleep", f"{LOOP} child asyncio:sleep", "<unreadable>"]
    codes = unpack(tasks_of({"a": stacks, "lost": stacks[2:]})).task_codes()
    assert codes == {"a": "child", "lost": None}


@pytest.mark.parametrize("stray", ["", "<GC>", "asyncio:call_soon"])
def test_the_loops_own_work_for_a_task_says_nothing_of_its_code(stray, unpack):
    stacks = [f"{LOOP} parent child asyncio:sleep", f"{LOOP} {stray}"]
    assert unpack(tasks_of({"a": stacks})).task_codes() == {"a": "child"}


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("task_markers", [False, True])
def test_real_tasks_are_known_by_their_own_coroutines(run, task_markers, unpack):
    async def pause():
        done = after_ticks(recording, 20)
        while not done():
            await asyncio.sleep(0.005)

    async def fetch():
        await pause()
        await asyncio.to_thread(burn_ticks, recording, 20)

    async def listen(over):
        await over.wait()

    async def main():
        listener = asyncio.create_task(listen(over := asyncio.Event()), name="listener")
        await asyncio.gather(*(asyncio.create_task(fetch(), name=f"Task-{n}00000") for n in (1, 2)))
        over.set()
        await listener

    with record(task_markers=task_markers) as recording:
        run(main())
    page = unpack(recording.profile)
    codes = page.task_codes()
    assert codes["Task-100000"] == codes["Task-200000"] == fetch.__qualname__
    assert codes["listener"] == listen.__qualname__
    assert not [name for name, *_ in page.index["functions"] if name.startswith("Task-")]
