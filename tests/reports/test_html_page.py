"""The HTML report in a browser. Every test also ends with no complaint and no request."""

import itertools
import random
import re
from collections import Counter

import endpoint_profiles
import pytest
from incidents import CONTENDED, DEADLOCKED, RAISING, held, incident, raised, waited
from oracles.go_pprof import GO, go_total
from pages import LOOP, MS, SHOP, TIMES, profile_of, sample, untimed, write_page
from request_pages import SLOW, service
from support import ROOT, run, run_python

from ddprof_native import Frame, Profile, Sample
from testbed import browser

if not browser.AVAILABLE:
    pytest.skip("needs `make browser`", allow_module_level=True)

from playwright.sync_api import expect

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tab():
    with browser.chromium() as chromium:
        yield browser.Tab(chromium)


@pytest.fixture
def show(tab, tmp_path):
    """Opens the report of a profile, or else `report.html` as it is."""
    path = tmp_path / "report.html"
    yield lambda profile=None, *args: tab.open(
        write_page(profile, path, *args) if profile else path
    )
    assert (tab.problems, tab.requests) == ([], [path.as_uri()])


def total(page, of="#total"):
    return int(page.get_attribute(of, "data-value"))


def labels_of(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(each => each.ariaLabel)")


def level(page, depth):
    """The frames at one depth, from the left, as `name, value`. The root is at 0."""
    return labels_of(page, f'.frame[aria-level="{depth + 1}"]')


def frame(page, name):
    return page.locator(f'.frame[aria-label^="{name},"]').first


def table(page, of="#functions"):
    rows = "all => all.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"{of} tbody tr", rows)


def point(page, row, milliseconds):
    """Where a moment of a one-second profile is, in the row with this name."""
    box = page.locator(f'.row[aria-label^="{row}"] canvas').bounding_box()
    return box["x"] + box["width"] * milliseconds / 1000, box["y"] + 10


def colour_at(page, selector, x, y):
    """The name of the theme's colour at a point of a canvas, with `x` as a part of its width."""
    return page.locator(selector).evaluate(
        """(canvas, [x, y]) => {
            const copy = new OffscreenCanvas(1, 1).getContext("2d");
            copy.drawImage(canvas, -Math.floor(x * canvas.width), -y);
            const [...rgba] = copy.getImageData(0, 0, 1, 1).data;
            const hex = "#" + rgba.slice(0, 3).map(n => n.toString(16).padStart(2, "0")).join("");
            const names = "running native blocked awaiting queued loop-wait stall dimmed";
            const style = getComputedStyle(canvas);
            const name = names.split(" ").find(n => style.getPropertyValue(`--${n}`) === hex);
            return rgba[3] ? (name ?? hex) : null;
        }""",
        [x, y],
    )


def state_at(page, row, milliseconds, y=10):
    return colour_at(page, f'.row[aria-label^="{row}"] canvas', milliseconds / 1000, y)


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def test_frames_are_as_wide_as_their_share_and_zoom_on_a_click(show):
    page = show(SHOP)

    def width(name):
        return (
            frame(page, name).bounding_box()["width"] / frame(page, "all").bounding_box()["width"]
        )

    assert level(page, 1) == ["main, 350.0 ms", "checkout, 200.0 ms", "<unreadable>, 10.0 ms"]
    assert width("loads") == pytest.approx(100 / 560, abs=0.001)
    assert table(page)[0] == ["250.0 ms", "250.0 ms", "render app.py"]
    frame(page, "load").click()
    assert level(page, 1) == ["main, 350.0 ms"]
    assert width("loads") == pytest.approx(100 / 300, abs=0.001)
    assert table(page)[0] == ["200.0 ms", "300.0 ms", "load app.py"]
    assert "12 (50.0%), 10 (33.3%), 11 (16.7%)" in page.inner_text("#details")
    frame(page, "loads").hover()
    assert "json/x.py" in page.inner_text("#tooltip")
    frame(page, "all").click()
    assert len(level(page, 1)) == 3


def test_search_marks_frames_and_counts_each_sample_once(show):
    page = show(SHOP)
    page.fill("#search", "LOAD")
    assert labels_of(page, ".match") == ["load, 300.0 ms", "loads, 100.0 ms"]
    assert page.inner_text("#matches") == "300.0 ms (53.6%) match"
    assert [name for *_, name in table(page)] == ["load app.py", "loads json"]
    assert [state_at(page, "MainThread", at) for at in (50, 980)] == ["running", "dimmed"]
    page.fill("#search", "/^(render|decode)$/")
    assert page.inner_text("#matches") == "350.0 ms (62.5%) match"
    page.fill("#search", "/(/")
    assert page.inner_text("#matches") == "No match"


def test_inverting_folding_and_merging_a_functions_calls(show):
    page = show(SHOP)
    page.click("#invert")
    assert level(page, 1)[:3] == ["render, 250.0 ms", "load, 200.0 ms", "decode, 100.0 ms"]
    page.click("#fold")
    assert level(page, 1)[2] == "loads, 100.0 ms"
    assert total(page) == 560 * MS
    page.click("#functions button:has-text('render')")
    assert level(page, 2) == ["run, 200.0 ms", "checkout, 50.0 ms"]
    page.click("#invert")
    assert (level(page, 1), level(page, 2)) == (["render, 250.0 ms"], [])


def test_filters_narrow_each_other_and_clear(show):
    page = show(SHOP, "wall-time")
    assert total(page) == 2000 * MS
    page.select_option("#endpoint", "/checkout")
    assert total(page) == 500 * MS
    choices = page.locator("#thread option").all_inner_texts()
    assert choices == ["all", "MainThread · 300.0 ms", "pool_0 · 200.0 ms"]
    page.select_option("#thread", "MainThread")
    page.select_option("#state", "blocked")
    assert total(page) == 250 * MS
    page.select_option("#type", label="cpu-time")
    assert "No cpu-time in this selection" in page.inner_text("#flame")
    page.click("#chips >> text=Clear")
    page.select_option("#label-key", "tenant")
    page.fill("#label-value", "acme")
    press(page, "Enter")
    assert total(page) == 150 * MS
    page.click(".chip")
    assert total(page) == 560 * MS


def test_a_gather_of_twenty_does_not_pass_for_twenty_times_the_wait(show):
    page = show(SHOP, "wall-time")
    assert page.locator("#kinds button").all_inner_texts() == ["Threads 2.00 s", "Awaiting 10.30 s"]
    assert frame(page, "fetch").count() == 0
    page.click("#awaiting-kind")
    assert "The clock moved 500.0 ms" in page.inner_text("#notes")
    frame(page, "fetch").click()
    assert "500.0 ms, with 20.0 tasks on average" in page.inner_text("#details")
    page.select_option("#type", label="cpu-time")
    assert total(page) == 560 * MS
    page.select_option("#state", "awaiting")
    assert total(page) == 10_300 * MS


def test_the_timeline_shows_states_and_merges_tasks_by_their_code(show):
    page = show(SHOP)
    rows = ["MainThread", "pool_0", "checkout, 1 task", "fetch, 20 tasks"]
    assert labels_of(page, ".row") == rows
    assert [state_at(page, "pool_0", at) for at in (490, 510, 710)] == [
        "blocked",
        "native",
        "blocked",
    ]
    assert [state_at(page, "checkout", at) for at in (200, 450, 600)] == [
        None,
        "queued",
        "awaiting",
    ]
    assert state_at(page, "checkout", 600, y=17) == "native"
    assert [state_at(page, "MainThread", at, y=3) for at in (600, 800)] == ["blocked", "stall"]
    page.click('.row[aria-label^="fetch"] .caret')
    page.click('.row[aria-label="Task-3"] .title')
    page.click("#flame >> text=Show wall-time")
    assert total(page, "#awaiting-kind") == 500 * MS


def test_a_job_is_tied_to_its_origin_task(show):
    page = show(SHOP)
    page.mouse.move(*point(page, "pool_0", 600))
    assert re.search(r"Job of\s+checkout 1", page.inner_text("#tooltip"))
    outlined = [colour_at(page, "#links", at, 22 + 1) is not None for at in (0.3, 0.6, 0.8)]
    assert outlined == [False, True, False]
    page.mouse.click(*point(page, "pool_0", 600))
    assert labels_of(page, ".chip") == ["Remove task: checkout 1"]
    assert level(page, 1) == ["checkout, 200.0 ms", "main, 50.0 ms"]


def test_dragging_a_range_filters_the_flame_graph(show):
    page = show(SHOP)
    page.mouse.move(*point(page, "pool_0", 600))
    page.mouse.down()
    page.mouse.move(*point(page, "MainThread", 400), steps=2)
    page.mouse.up()
    assert total(page) == pytest.approx(100 * MS, abs=2 * MS)  # half of the job
    assert [label.split(",")[0] for label in level(page, 1)] == ["checkout"]
    page.click("#magnify")
    assert state_at(page, "pool_0", 990) == "native"
    page.fill("#from", "soon")
    press(page, "Enter")
    assert page.get_attribute("#from", "aria-invalid") == "true"
    page.click(".chip")
    assert (total(page), page.input_value("#from")) == (560 * MS, "")


def test_choosing_a_stall_shows_what_blocked_the_loop(show):
    page = show(SHOP)
    page.select_option("#stalls", label="250.0 ms in charge (checkout 1), at 700.0 ms")
    assert total(page) == 250 * MS
    assert table(page)[0] == ["250.0 ms", "250.0 ms", "charge app.py"]


def test_a_thinned_profile_lists_whole_stalls_and_counts_no_nameless_task(show):
    page = show(
        profile_of(
            [
                sample("main charge", 0, 10, loop_stall=1),
                untimed(sample("main charge", 10, 300, loop_stall=1)),
                untimed(sample("main export", 300, 500, loop_stall=2)),
                sample("main fetch", 500, 1000, "awaiting", task_id=1, task_name="Task-1"),
                untimed(sample("main fetch", 0, 9000, "awaiting")),
            ]
        )
    )
    assert labels_of(page, ".row")[-1].endswith(", 1+ tasks")
    for label, length in [("300.0 ms in charge, at 0", 300), ("200.0 ms in export", 200)]:
        page.select_option("#stalls", label=label)
        assert total(page) == length * MS


def test_the_keyboard_alone_will_do(show):
    page = show(SHOP)
    reached = set()
    for _ in range(22):
        press(page, "Tab")
        reached.add(page.evaluate("document.activeElement.id"))
    assert reached >= {"type", "thread", "stalls", "from", "rows", "search", "fold", "flame"}

    page.focus("#flame")
    press(page, "ArrowDown ArrowRight Enter")
    assert level(page, 1) == ["checkout, 200.0 ms"]
    press(page, "Escape ArrowDown ArrowDown f")
    assert level(page, 1) == ["load, 300.0 ms"]
    press(page, "x / l o a d s Enter i")
    assert (labels_of(page, ".match"), level(page, 1)[0]) == (
        ["loads, 100.0 ms"],
        "render, 250.0 ms",
    )

    page.focus("#rows")
    press(page, "x ArrowRight ArrowRight Shift+ArrowRight")
    assert (page.input_value("#from"), page.input_value("#to")) == ("0.05", "0.2")
    assert total(page) == 150 * MS
    press(page, "Escape ArrowDown Enter")
    assert total(page) == 200 * MS
    press(page, "End Space End Enter a")
    assert (labels_of(page, ".chip"), total(page)) == (["Remove task: Task-19"], 500 * MS)
    press(page, "?")
    expect(page.locator("dialog")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(show):
    page = show(SHOP)
    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", "rgb(20, 23, 28)")
    assert state_at(page, "pool_0", 600) == "native"  # painted again, in the dark theme's blue
    press(page, "t")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="light")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</script><img src=x onerror=console.log(1)>", None),
        ("<!--<script>\x1b[31m\u202e", r"<!--<script>\x1b[31m\u202e"),
        ("__proto__", None),
    ],
)
def test_any_name_stays_text(name, shown, show):
    shown = shown or name
    each = sample((Frame(name, name, 1, module=name),), 0, 1000, thread=name, loop_stall=1)
    each.labels.update({name: name, "task name": name, "trace endpoint": name})
    each.values[name] = 1
    page = show(profile_of([each], TIMES | {name: name}))
    page.select_option("#label-key", shown)
    page.locator(".row .title").first.click()
    page.locator(".frame").last.click()
    page.locator(".row canvas").first.hover()
    for part in "flame details functions rows tooltip chips type thread endpoint stalls".split():  # noqa: SIM905
        assert shown in page.text_content(f"#{part}"), part
    assert page.locator("img").count() == 0


def test_the_policy_stops_markup_and_scripts_that_are_not_ours(tab, tmp_path):
    path = write_page(SHOP, tmp_path / "report.html")
    assert "default-src 'none'" in path.read_text()
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.open(path).evaluate("document.body.innerHTML = '<b>'")
    path.write_text(path.read_text().replace("</body>", "<script>window.ran = 1</script></body>"))
    tab.page.goto(path.as_uri())
    assert tab.page.evaluate("window.ran") is None


def test_any_range_and_filter_give_the_sum_of_their_samples(show):
    chance = random.Random(7)
    rows = []
    for thread in "MainThread", "pool_0":
        edges = [0, *sorted(chance.sample(range(1, 1000), 150)), 1000]
        for start, end in itertools.pairwise(edges):
            frames = " ".join(chance.choices(["a", "b", "json:c", "<GC>"], k=chance.randrange(6)))
            rows.append((frames, start, end, chance.choice(["running", "blocked"]), thread))
    chance.shuffle(rows)
    page = show(profile_of(sample(*row) for row in rows), "wall-time")
    for _ in range(3):
        first = chance.randrange(850)
        last = first + chance.randrange(100, 150)  # so short that every frame is drawn
        state = chance.choice(["running", "blocked"])
        page.select_option("#state", state)
        page.fill("#from", str(first / 1000))
        page.fill("#to", str(last / 1000))
        press(page, "Enter")
        parts = [(max(0, min(b, last) - max(a, first)), f) for f, a, b, s, _ in rows if s == state]
        assert total(page) == sum(part for part, _ in parts) * MS
        in_a = sum(part for part, frames in parts if "a" in frames.split())
        assert [f"{in_a:.1f} ms", "a app.py"] in [row[1:] for row in table(page)]
        for step in 1, -1:
            sums = Counter()
            for part, frames in parts:
                path = frames.replace("json:", "").split()[::step] or ["<no frame>"]
                for depth in range(len(path)):
                    sums[tuple(path[: depth + 1])] += part
            wide = Counter(f"{path[-1]}, {ms:.1f} ms" for path, ms in sums.items() if ms)
            drawn = Counter(labels_of(page, '.frame[aria-level]:not([aria-level="1"])'))
            assert drawn == wide
            page.click("#invert")


def test_totals_of_a_real_recording_agree_with_go_tool_pprof(show, tmp_path):
    path, command = tmp_path / "service.pprof", ("-m", "ddprof_native")
    run_python(*command, "run", "-o", path, ROOT / "examples/service.py", "0.2")
    run_python(*command, "report", path, "--format", "html", "-o", tmp_path / "report.html")
    page, profile = show(), Profile.load(path)
    assert page.title() == "service.pprof"
    for name in "cpu-time", "wall-time", "wall-samples":
        page.select_option("#type", label=name)
        threads, awaiting = total(page, "#threads-kind"), total(page, "#awaiting-kind")
        assert threads + awaiting == go_total(name, path) == profile.total(name)
        assert total(page) == profile.filter(awaiting=False).total(name)


def test_unreadable_samples_count_and_their_share_is_stated(show):
    page = show(SHOP)
    assert total(page) == SHOP.total("cpu-time")
    assert page.inner_text("#about") == "Unreadable: 1 of 32 samples (3.1%)"


def test_memory_is_in_bytes_and_counts_and_stays_off_the_timeline(show):
    units = TIMES | {"heap-space": "bytes", "heap-live-samples": "count"}
    none = dict.fromkeys(units, 0)
    timed = sample("main", 0, 1000)
    held = {"heap-space": 3 << 20, "heap-live-samples": 1500}
    memory = Sample(sample("main cache", 0, 0).frames, none | held, {"thread name": "MainThread"})
    samples = [Sample(timed.frames, none | timed.values, timed.labels), memory]
    page = show(profile_of(samples, units), "heap-space")
    assert (level(page, 2), labels_of(page, ".row")) == (["cache, 3.0 MiB"], ["MainThread"])
    page.select_option("#type", label="heap-live-samples")
    assert level(page, 2) == ["cache, 1,500"]
    page.fill("#to", "0.5")
    press(page, "Enter")
    assert "leaves out 1,500 whose samples have no timestamp" in page.inner_text("#notes")


def test_without_timestamps_there_is_no_timeline_and_no_clock(show):
    samples = [Sample(s.frames, s.values, s.labels.copy()) for s in SHOP.samples]
    for each in samples:
        del each.labels["end_timestamp_ns"]
    page = show(profile_of(samples))
    assert page.is_hidden("#timeline")
    press(page, "a")
    assert page.inner_text("#notes") == "Tasks wait side by side, and 10.30 s is their sum."


@pytest.mark.parametrize("units", [TIMES, {}])
def test_an_empty_profile_says_so(units, show):
    page = show(profile_of([], units))
    page.focus("#flame")
    press(page, "ArrowDown ArrowLeft Enter Escape f i l a x")
    assert page.inner_text("#flame") == "There are no samples."


def test_a_profile_of_a_go_program_has_only_the_controls_that_apply(show, tmp_path):
    path = tmp_path / "go.pprof"
    (tmp_path / "p.go").write_text("package p\n")
    compile_it = (GO, "tool", "compile", "-p", "p", "-memprofilerate", "1", "-memprofile", path)
    run(*compile_it, "p.go", cwd=tmp_path, timeout=900)
    run(GO, "tool", "pprof", "-proto", f"-output={path}.gz", path, timeout=900)
    profile = Profile.load(f"{path}.gz")
    page = show(profile, "alloc_objects")
    assert total(page) == go_total("alloc_objects", f"{path}.gz") > 0
    assert all(map(page.is_hidden, ("#timeline", "#thread", "#state", "#endpoint", "#kinds")))
    assert page.is_hidden("#requests")


def test_without_states_the_timeline_shows_cpu_and_empty_types_are_left_out(show):
    def like_ddtraces(each, name):
        labels = {"thread id": 5, "thread name": name, "task name": "Task-1"}
        labels["end_timestamp_ns"] = each.labels["end_timestamp_ns"]
        return Sample(each.frames, each.values | {"gpu-time": 0}, labels)

    busy, idle = sample("main work", 0, 400), sample("main sleep", 400, 1000, "blocked")
    samples = [like_ddtraces(busy, "worker"), like_ddtraces(idle, "5")]
    page = show(profile_of(samples, TIMES | {"gpu-time": "nanoseconds"}))
    assert labels_of(page, ".row") == ["worker", "all tasks, 1 task"]
    assert page.locator("#legend li").all_inner_texts() == ["on-cpu", "off-cpu"]
    assert [state_at(page, "worker", at) for at in (200, 600)] == ["running", "blocked"]
    assert page.locator("#type option").all_inner_texts() == list(TIMES)


def test_a_diff_shows_what_grew_shrank_came_and_went(show, tmp_path):
    def version(path, folder, **times):
        samples = [
            sample(
                (
                    Frame("main", f"{folder}/app.py"),
                    Frame(name, f"{folder}/app.py", first_line=len(folder)),
                ),
                0,
                length,
            )
            for name, length in times.items()
        ]
        profile_of([*samples, sample(f"{LOOP} idle", 0, 900, "awaiting")]).save(path)
        return path

    base = version(tmp_path / "base.pprof", "/v1", parse=100, render=200, same=50, old=150)
    new = version(tmp_path / "new.pprof", "/v1.1", parse=400, render=100, same=50, fresh=50)
    options = ("--format", "html", "--type", "wall-time", "-o", tmp_path / "report.html")
    run_python("-m", "ddprof_native", "diff", base, new, *options)
    page = show()
    assert page.inner_text("#total") == "500.0 ms → 600.0 ms, +100.0 ms (+20.0%)"
    assert labels_of(page, '.frame.grew[aria-level="3"]') == ["parse, +300.0 ms", "fresh, +50.0 ms"]
    assert labels_of(page, ".frame.shrank") == ["render, -100.0 ms", "old, -150.0 ms"]
    assert [name.split()[0] for *_, name in table(page)] == [
        "parse",
        "old",
        "render",
        "fresh",
        "main",
    ]
    frame(page, "old").click()
    assert "-150.0 ms (gone)" in page.inner_text("#details")
    page.select_option("#widths", "new")
    assert [label.split(",")[0] for label in level(page, 2)] == ["parse", "render", "same", "fresh"]


def test_the_page_has_few_elements_however_much_the_profile_holds(show):
    def task(n):
        frames = f"{LOOP} handle " + " ".join(f"f{n % 300}_{depth}" for depth in range(12))
        return sample(frames, n, n + 1, task_id=n, task_name=f"Task-{n}", span_id=n)

    page = show(profile_of(map(task, range(3000))))
    page.select_option("#label-key", "span id")
    page.focus("#rows")
    press(page, "End Space End")
    assert labels_of(page, ".row.current") == ["Task-2999"]
    counts = [page.locator(each).count() for each in (".frame", ".row", "option", "tr")]
    assert all(count <= most for count, most in zip(counts, (2500, 20, 250, 101), strict=True))
    assert total(page) == 3000 * MS


def test_an_endpoint_and_then_a_request_narrow_the_page(show):
    page = show(service())
    cart, export, traced = table(page, "#endpoints")
    assert (cart[:2], cart[4]) == (["GET /cart", "100"], "12.4 ms")
    assert export[:4] == ["GET /export", "1", "100.0 ms", "100.0 ms"]
    assert "blocking the event loop in export" in export[5]
    assert page.is_hidden("#slowest")

    page.click(f"#endpoints >> text={traced[0]}")  # which has no sample
    assert (total(page), page.input_value("#endpoint")) == (0, "GET /traced")
    assert page.is_visible("#none-slowest")
    page.select_option("#endpoint", "GET /cart")
    assert total(page) == 1240 * MS
    assert page.locator("#histogram div").last.get_attribute("title").startswith("1 request, 3")
    took, at, largest = table(page, "#slowest")[0]
    assert (took, at) == ("400.0 ms", "1.00 s")
    assert re.fullmatch(r"CPU in price .*app\.py:9", largest)

    page.click("#slowest >> text=400.0 ms")
    assert page.locator("#breakdown th").all_inner_texts()[:3] == [
        "Typical",
        "Slowest 1%",
        "This one",
    ]
    parts = [row[2:] for row in table(page, "#breakdown")]
    assert [time for time, _ in parts] == [
        *(f"{ms}.0 ms" for ms in (400, 250, 100, 100, 30, 20)),
        "\N{EN DASH}",
    ]
    assert "export of GET /export" in parts[3][1]
    assert (total(page), total(page, "#awaiting-kind")) == (270 * MS, 380 * MS)
    assert labels_of(page, ".row") == ["latency, 400.0 ms", "pool_0", "thread-1", "cart, slow"]

    def states(row):
        """At moments of the request. The view has a margin of 40 ms on each side."""
        return [state_at(page, row, (40 + ms) / 0.48) for ms in (-20, 10, 35, 200, 350, 420)]

    assert states("latency") == [None, "running", "queued", "running", "loop-wait", None]
    assert states("cart") == [None, "running", "queued", "awaiting", "loop-wait", None]
    assert states("thread-1") == ["dimmed", "running", None, None, "dimmed", None]
    page.mouse.move(*point(page, "latency", 150))
    assert re.search(rf"queued for a worker\s+Request\s+{SLOW}", page.inner_text("#tooltip"))

    page.select_option("#endpoint", "GET /export")
    assert (labels_of(page, ".chip"), total(page)) == ([], 100 * MS)
    assert "thread-3" in labels_of(page, ".row")


def test_keys_choose_a_request_and_the_address_remembers_it(show, tab):
    page = show(service())
    press(page, "Tab Tab Tab ArrowDown ArrowUp Enter Tab Enter")
    expect(page).to_have_url(re.compile(rf"#endpoint=GET\+%2Fcart&request={SLOW}$"))
    press(page, "ArrowDown Enter")
    assert labels_of(page, ".chip") == ["Remove request: 10.0 ms"]
    expect(page).to_have_url(re.compile("request=1000$"))
    page.go_back()
    expect(page.locator(".chip")).to_contain_text("400.0 ms")

    tab.requests.clear()
    page.reload()
    expect(page.locator(".row").first).to_have_attribute("aria-label", "latency, 400.0 ms")
    assert total(page) == 270 * MS
    page.focus("#slowest button")
    press(page, "Escape")
    assert page.evaluate("location.hash") == "#endpoint=GET+%2Fcart"
    press(page, "Escape")
    assert page.is_hidden("#slowest")
    assert page.evaluate("document.activeElement.textContent") == "GET /cart"

    page.evaluate("location.hash = 'request=5&endpoint=GET /export&%'")
    expect(page.locator("#endpoint")).to_have_value("GET /export")
    assert labels_of(page, ".chip") == []


def test_any_endpoint_stays_text_and_fits_a_phone_even_with_no_timestamps(show):
    name = "</script><img src=x>#&request=1+%41 \udc80\u202e" + "x" * 300
    shown = name.encode("ascii", "backslashreplace").decode()
    page = show(
        endpoint_profiles.profile_of(
            [endpoint_profiles.span("f:1", 0, 50, "running", endpoint=name, timeline=False)],
            endpoint_profiles.comment(name, [endpoint_profiles.timed(1, 0, 50)]),
        )
    )
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    try:
        press(page, "Tab Tab Tab Enter Tab Enter")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    finally:
        page.set_viewport_size(size)
    assert page.evaluate("new URLSearchParams(location.hash.slice(1)).get('endpoint')") == shown
    assert (table(page, "#endpoints")[0][0], page.locator("img").count()) == (shown, 0)
    assert (labels_of(page, ".chip"), total(page)) == (["Remove request: 50.0 ms"], 50 * MS)


def test_a_row_of_a_lock_an_exception_or_a_deadlock_shows_its_samples(show):
    page = show(incident(CONTENDED + DEADLOCKED[2:] + RAISING))
    choice = page.locator(".findings button")
    assert table(page, "#locks")[3] == [
        "400.0 ms",
        "80.0%",
        "held in refresh srv/app.py:40, in requests's get, for GET /c",
    ]
    cpu = total(page)

    choice.get_by_text("Pool._lock").click()
    assert (total(page), level(page, 2)) == (
        1000 * MS,
        ["checkout, 800.0 ms", "give_back, 200.0 ms"],
    )
    choice.get_by_text("held in refresh").click()
    assert (total(page), level(page, 2)) == (500 * MS, ["refresh, 400.0 ms"])
    choice.get_by_text("limit").click()
    assert level(page, 3) == ["fetch, 300.0 ms"]
    choice.get_by_text("deadlock 2").click()
    assert level(page, 3) == ["ring, 2.50 s"]
    choice.get_by_text("KeyError").click()
    assert total(page) == 10_000
    for key in "ArrowDown", "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert total(page) == 2
    expect(page.locator(".findings [aria-pressed=true]")).to_have_text("db.Timeout")
    page.keyboard.press("Escape")
    assert total(page) == cpu
    expect(page.locator(".findings [aria-pressed=true]")).to_have_count(0)


def test_waits_that_are_all_of_tasks_do_not_open_on_an_empty_graph(show):
    page = show(incident([CONTENDED[0], *CONTENDED[-2:]]), "lock-acquire-wait")
    assert level(page, 3) == ["fetch, 300.0 ms"]

    page.select_option("#type", label="cpu-time")
    assert level(page, 2) == ["work, 100.0 ms"]
    page.select_option("#type", label="lock-acquire-wait")
    assert level(page, 3) == ["fetch, 300.0 ms"]


def test_a_profile_with_no_contention_has_no_table_or_type_for_it(show):
    page = show(incident(SHOP.samples))

    assert page.locator(".findings").count() == 0
    assert page.locator("#type option").all_text_contents() == ["cpu-time", "wall-time"]


def test_any_lock_or_exception_stays_text_can_be_chosen_and_fits_a_phone(show):
    name = "</script><img src=x onerror=console.log(1)>\u202e" + "w" * 3000
    samples = [waited("f", 5, name, thread=name, deadlock=1, trace_endpoint=name)]
    page = show(incident([*samples, held("g", 5, name), raised("h", 3, name)]))

    for part, value in ("#deadlocks", 5 * MS), ("#locks", 5 * MS), ("#exceptions", 3):
        assert r"<img src=x onerror=console.log(1)>\u202e" in page.text_content(part)
        page.locator(f"{part} button").first.click()
        assert total(page) == value
    assert page.locator("img").count() == 0
    size = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 700})
    width = page.evaluate("document.querySelector('#findings').scrollWidth")
    page.set_viewport_size(size)
    assert width <= 375
