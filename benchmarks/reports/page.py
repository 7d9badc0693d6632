"""Times the HTML report in Chromium: the main thread's CPU from an action until it is drawn."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import tables
from benchmarks.reports import big_profile
from ddprof_native import Profile
from ddprof_native.reports import HtmlReport
from testbed import browser


def actions(tab: Any, path: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each starts from what the one before left. The expensive ones come before any filter."""
    page = tab.page
    yield "Open", lambda: tab.open(path)
    yield "Change the sample type", lambda: page.select_option("#type", label="wall-time")
    for name, key in ("Invert", "i"), ("Invert back", "i"), ("Fold libraries", "l"):
        yield name, lambda key=key: page.keyboard.press(key)  # type: ignore[misc]
    page.keyboard.press("l")
    yield "Show awaiting time", lambda: page.keyboard.press("a")
    page.keyboard.press("a")
    yield "Search", lambda: page.fill("#search", "shop_1")
    page.fill("#search", "")
    x, y = (page.locator('.frame[aria-level="3"]').first.bounding_box()[each] + 5 for each in "xy")
    yield "Point at a frame", lambda: page.mouse.move(x, y)
    yield "Zoom into it", lambda: page.mouse.click(x, y)
    y = page.locator(".row").nth(1).bounding_box()["y"] + 10
    yield "Point at the timeline", lambda: page.mouse.move(500, y)
    page.mouse.down()
    page.mouse.move(1200, y)
    yield "Select a range", page.mouse.up
    yield "Zoom the timeline", lambda: page.keyboard.press("+")
    yield "Filter by endpoint", lambda: page.select_option("#endpoint", index=1)


def measure(chromium: Any, path: Path) -> dict[str, float]:
    """Milliseconds by action, in a new tab."""
    tab = browser.Tab(chromium)
    session = tab.page.context.new_cdp_session(tab.page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def used() -> float:
        tab.wait_until_drawn()
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * float(next(m["value"] for m in metrics if m["name"] == "TaskDuration"))

    times = {}
    for name, action in actions(tab, path):
        before = 0 if name == "Open" else used()  # a new document counts from 0
        action()
        times[name] = used() - before
    assert not tab.problems, tab.problems
    tab.page.close()
    return times


def main() -> None:
    """Prints a table with a column for each size."""
    parser = argparse.ArgumentParser(prog="make bench-page", description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    machine, columns = tables.machine(), []
    with tempfile.TemporaryDirectory() as folder, browser.chromium() as chromium:
        profile, page = Path(folder, "big.pprof"), Path(folder, "big.html")
        for count in options.samples:
            big_profile.write(str(profile), count)
            Profile.load(profile).replay(report := HtmlReport())
            report.export(page)
            runs = [measure(chromium, page) for _ in range(options.runs)]
            medians = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            cells = {name: f"{median:,.0f} ms" for name, median in medians.items()}
            columns.append({"File": f"{page.stat().st_size / 1e6:.1f} MB"} | cells)
    header = ["", *(f"{count:,} samples" for count in options.samples)]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    tables.show("The page", header, rows, f"Medians of {options.runs} runs. {machine}")


if __name__ == "__main__":
    main()
