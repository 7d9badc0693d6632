"""A service's profile whose every figure is known, for the tests of the page's view of requests."""

from endpoint_profiles import comment, profile_of, span, timed

SLOW = 2**53 - 1  # the largest id
CART = {"endpoint": "GET /cart"}
EXPORT = {"endpoint": "GET /export"}


def service(quick=99):
    """Quick requests of 10 ms in one task; then one of 400 ms, with a job, behind a stall."""
    samples, requests = [], []
    for n in range(quick):
        requests.append(timed(1000 + n, 10 * n, 10 * n + 10))
        samples.append(span("cart:3", 10 * n, 10 * n + 10, "running", 1000 + n, task=1, **CART))
    slow = {"request": SLOW, **CART}
    task = {"task": 2, "task_name": "slow", **slow}
    job = {"thread": 2, "thread_name": "pool_0", "origin": 2, "origin_task_name": "slow", **slow}
    at = 10 * quick + 10
    samples += [
        span("cart:4", at, at + 20, "running", **task | {"endpoint": None}),  # not yet routed
        span("cart:5 <executor_queue>", at + 20, at + 50, "awaiting", **task),
        span("cart:5", at + 50, at + 300, "awaiting", **task),
        span("cart:5 <executor> price:9", at + 50, at + 300, "running", **job),
        span("cart:5", at + 300, at + 400, "awaiting", loop_wait="true", **task),
        span("export:20", at + 300, at + 400, "blocked", 7, task=3, **EXPORT),
        span("sweep:30", 0, at + 1000, "blocked", None, thread=3, endpoint=None),
    ]
    return profile_of(
        samples,
        comment("GET /cart", [*requests, timed(SLOW, at, at + 400)], listed=100),
        comment("GET /export", [timed(7, at + 300, at + 400)]),
        comment("GET /traced", [timed(8, 0, 0.5)], listed=0),
    )
