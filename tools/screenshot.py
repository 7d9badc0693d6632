"""Records examples/shop.py and takes a picture of its report: screenshot.py FILE"""

import subprocess
import sys
import tempfile
from pathlib import Path

from testbed import browser

SHOP = Path(__file__).resolve().parent.parent / "examples/shop.py"


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def main(picture):
    with tempfile.TemporaryDirectory() as folder, browser.chromium() as chromium:
        profile, report = Path(folder, "shop.pprof"), Path(folder, "shop.html")
        run(sys.executable, "-m", "ddprof_native", "run", "-o", profile, SHOP, "10")
        run(
            sys.executable,
            "-m",
            "ddprof_native",
            "report",
            profile,
            "--format",
            "html",
            "-o",
            report,
        )
        page = browser.Tab(chromium, width=1280, height=800, device_scale_factor=1.5).open(report)
        page.click("#fold")

        # The requests, up to the first stall, without the imports at the start.
        page.select_option("#stalls", label=first_stall(page))
        start = float(page.input_value("#from"))
        page.click("#chips >> text=Clear")
        page.select_option("#type", label="cpu-time")
        page.fill("#from", f"{start - 1.3:.2f}")
        page.fill("#to", f"{start + 0.3:.2f}")
        page.keyboard.press("Enter")
        page.click("#magnify")
        page.click("#flame .frame")
        page.mouse.move(0, 0)
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1280, "height": 672})
    run("pngquant", "--force", "--strip", "--nofs", "--output", picture, "128", picture)


def first_stall(page):
    """Of those in /export, whose entries end in `at 2.50 s`."""
    entries = page.locator("#stalls option", has_text="in export").all_inner_texts()
    return min(entries, key=lambda entry: float(entry.split()[-2]))


if __name__ == "__main__":
    main(sys.argv[1])
