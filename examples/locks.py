"""Four threads share a cache, and one of them refreshes it while it holds the lock."""

import threading
import time


class Cache:
    """Prices, behind one lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._prices = {"tea": 3}

    def get(self, name: str) -> int:
        """Is quick, once it has the lock."""
        with self._lock:
            return self._prices[name]

    def refresh(self) -> None:
        """Asks a slow supplier without letting go of the lock."""
        with self._lock:
            time.sleep(0.05)


def shop(cache: Cache, until: float) -> None:
    """Looks a price up every few milliseconds."""
    while time.monotonic() < until:
        cache.get("tea")
        time.sleep(0.005)


def main() -> None:
    """Runs for a second."""
    cache, until = Cache(), time.monotonic() + 1
    for _ in range(3):
        threading.Thread(target=shop, args=(cache, until)).start()
    while time.monotonic() < until:
        cache.refresh()
        time.sleep(0.05)


if __name__ == "__main__":
    main()
