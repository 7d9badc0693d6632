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
        page = browser.Tab(chromium, width=1280, height=860, device_scale_factor=1.5).open(report)
        page.click("#endpoints >> text=/dashboard")
        page.click("#slowest tbody tr >> nth=2")
        page.click('.row[aria-label^="panel"] .caret')
        page.click("#threads-kind")
        page.mouse.move(0, 0)
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1280, "height": 760})
    run("pngquant", "--force", "--strip", "--nofs", "--output", picture, "128", picture)


if __name__ == "__main__":
    main(sys.argv[1])
