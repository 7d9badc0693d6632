"""Opens reports in Debian's headless Chromium. `make browser` installs it and its driver."""

import contextlib
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which("chromium-headless-shell")
AVAILABLE = bool(CHROMIUM and find_spec("playwright"))

# Only a hang should reach this, however busy the machine.
TIMEOUT_MS = 120_000


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    """A browser that starts no traffic of its own, and can resolve no name."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=quiet, timeout=TIMEOUT_MS)
        with contextlib.closing(browser):
            yield browser


class Tab:
    """A page, with its requests, console messages and errors since it was last opened."""

    def __init__(self, browser: Any, width: int = 1400, height: int = 900, **options: Any) -> None:
        size = {"width": width, "height": height}
        self.page = browser.new_page(viewport=size, offline=True, **options)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.requests: list[str] = []
        self.problems: list[str] = []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("console", lambda message: self.problems.append(message.text))
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))

    def open(self, path: Path) -> Any:
        """Returns the page once it is drawn."""
        self.requests.clear()
        self.problems.clear()
        self.page.goto(path.as_uri())
        self.page.wait_for_selector("#flame > *, #loading:has-text('cannot')", state="attached")
        self.wait_until_drawn()
        assert self.problems == []
        return self.page

    def wait_until_drawn(self) -> None:
        """Returns after the next frame."""
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
