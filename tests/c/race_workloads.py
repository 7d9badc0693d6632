"""The programs that test_races.py runs under ThreadSanitizer: `python race_workloads.py NAME`.

They use only the public API and the socket's client, and write profiles into the current folder.
"""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ddprof_native

SAMPLING = {"rate": 500, "max_overhead": 0, "memory": True, "memory_interval": "32KiB"}
COMPRESSED = zlib.compress(bytes(1000))
CALLERS = ThreadPoolExecutor(4)  # shared, as a new thread is expensive under TSan

# Unlike ctypes.pythonapi, a CDLL releases the GIL for each call.
raw = ctypes.CDLL(None)
raw.PyMem_RawRealloc.restype = ctypes.c_void_p
raw.PyMem_RawRealloc.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
raw.PyMem_RawFree.argtypes = [ctypes.c_void_p]


def new_profiler(**settings):
    defaults = {"export": ["file"], "output_prefix": "./", "upload_timeout": 60}
    profiler = ddprof_native.Profiler(**SAMPLING | defaults | settings)
    with open("/proc/self/maps") as maps:  # for the test to see which extension is loaded
        print(maps.read(), flush=True)
    return profiler


def allocate_with_the_gil():
    grown = bytearray()
    for size in range(0, 2000, 20):
        grown += bytes(size)


def allocate_without_the_gil():
    block = None
    for size in (50_000, 100_000, 100):
        block = raw.PyMem_RawRealloc(block, size)
    raw.PyMem_RawFree(block)
    zlib.decompressobj().decompress(COMPRESSED)


def job():
    allocate_with_the_gil()
    allocate_without_the_gil()


async def request(number):
    with ddprof_native.labels(request=str(number)):
        await asyncio.to_thread(job)


async def requests():
    await asyncio.gather(*map(request, range(4)))


def serve():
    asyncio.run(requests())


def in_threads(*functions):
    """Calls the functions at the same moment, each on a thread of its own."""
    barrier = threading.Barrier(len(functions))

    def call(function):
        barrier.wait()
        function()

    list(CALLERS.map(call, functions))


@contextlib.contextmanager
def repeating(*functions):
    """Repeats each function on a thread of its own, at least once, until the block ends."""
    done = threading.Event()

    def repeat(function):
        function()
        while not done.wait(0.002):
            function()

    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(repeat, function) for function in functions]
        try:
            yield
        finally:
            done.set()
    for future in futures:
        future.result()


def wait_for_ticks(profiler, count):
    wanted = profiler.stats()["ticks"] + count
    while profiler.stats()["ticks"] < wanted:
        time.sleep(0.002)


ALLOCATORS = [allocate_with_the_gil, allocate_without_the_gil, allocate_without_the_gil]


def steady():
    """Threads allocate, serve requests, flush and read the stats, under one profiler."""
    with new_profiler() as profiler, repeating(*ALLOCATORS, serve, profiler.stats):
        for _ in range(4):
            wait_for_ticks(profiler, 20)
            in_threads(profiler.flush, profiler.flush)


def starts_and_stops():
    """Recorders come and go, and with them the allocator's hooks, while threads allocate."""
    profiler = new_profiler()

    def start():
        with contextlib.suppress(ddprof_native.ProfilerError):  # the other thread was first
            profiler.start()

    def record_job():
        with ddprof_native.record(**SAMPLING) as recording:
            job()
        assert recording.profile.filter(function="job").total("alloc-space") > 0

    with repeating(*ALLOCATORS, profiler.stats):
        for _ in range(4):
            in_threads(start, record_job, start, record_job)
            job()
            in_threads(profiler.flush, profiler.stop, record_job, profiler.stop)


def compute_with_the_gil():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:  # TSan delivers a signal only at a call that it intercepts
        allocate_with_the_gil()


def compute_without_the_gil():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        zlib.compress(bytes(50_000))


def cpu_timers():
    """Threads sample themselves, while others stop their timers, drain them and take the signal."""
    slow_enough = {"rate": 100}  # above the kernel's tick, a thread would get its timer late

    def compute():
        for _ in range(5):
            compute_with_the_gil()

    def record_briefly():
        with ddprof_native.record(**SAMPLING | slow_enough):
            compute()

    def block_the_signal():
        compute()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])

    workers = [compute_with_the_gil, compute_without_the_gil, compute_without_the_gil, serve]
    with new_profiler(**slow_enough) as profiler, repeating(*workers):
        for _ in range(4):
            in_threads(record_briefly, block_the_signal, record_briefly)
            in_threads(profiler.flush, compute)
            signal.signal(signal.SIGURG, signal.SIG_DFL)


def forks_alone():
    """TSan checks a child only if its parent had one thread, and so only if ours had paused."""
    with new_profiler() as profiler:
        for _ in range(2):
            job()
            if (child := os.fork()) == 0:
                with repeating(*ALLOCATORS):
                    wait_for_ticks(profiler, 5)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            wait_for_ticks(profiler, 2)


def forks_among_threads():
    """Forks overlap with each other, and with flushes, starts and stops."""
    # TSan supports no new thread in these children, and its own locks may be held there. So they
    # wait to be killed in this hook, which is registered before the profiler's.
    os.register_at_fork(after_in_child=signal.pause)
    warnings.simplefilter("ignore", DeprecationWarning)
    profiler = new_profiler()

    def fork():
        for _ in range(2):
            child = os.fork()
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)

    with repeating(*ALLOCATORS, profiler.stats):
        for _ in range(3):
            in_threads(profiler.start, fork)
            job()
            in_threads(fork, profiler.flush, fork)
            wait_for_ticks(profiler, 2)
            in_threads(fork, profiler.stop)


def clients():
    """Clients ask for dumps and recordings, while the socket's thread pauses and stops."""
    from ddprof_native._commands import CommandError
    from ddprof_native._commands.live import protocol

    answered = set()

    def ask(kind, seconds):
        with contextlib.suppress(CommandError), protocol.Session(os.getpid(), kind, seconds) as one:
            one.open(0)
            if list(one.messages()):
                answered.add(kind)

    askers = partial(ask, protocol.DUMP, 0), partial(ask, protocol.RECORD, 0.05)
    with new_profiler() as profiler, repeating(*askers, serve):
        for _ in range(3):
            answered.clear()
            while len(answered) < len(askers):
                wait_for_ticks(profiler, 10)
            os.setuid(os.getuid())  # our threads end and start again, as for a fork
            wait_for_ticks(profiler, 10)
            in_threads(profiler.flush, profiler.stop)
            profiler.start()


def sigterm():
    """The handler first passes signals on to the application, and then lets one end the process."""
    received = []
    in_c = ctypes.CFUNCTYPE(None, ctypes.c_int)(received.append)  # we stand in front of no other
    raw.signal(signal.SIGTERM, in_c)
    profiler = new_profiler()

    def signal_this_thread():
        raw["raise"](signal.SIGTERM)  # so that the handler runs without the GIL

    with repeating(*ALLOCATORS):
        for _ in range(3):
            profiler.start()
            in_threads(signal_this_thread, profiler.flush, signal_this_thread)
            in_threads(signal_this_thread, profiler.stop, signal_this_thread)
            in_threads(signal_this_thread, profiler.start, signal_this_thread)
            profiler.stop()
        assert received
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        profiler.start()
        final_work(profiler)
        os.kill(os.getpid(), signal.SIGTERM)
        while True:  # TSan delivers a signal only at a call that it intercepts
            time.sleep(0.002)


def final_work(profiler):
    """Only the flush at the end of the process can deliver this function's samples."""
    job()
    wait_for_ticks(profiler, 5)


def leave_running():
    def forever(function):
        while True:
            function()
            time.sleep(0.002)

    profiler = new_profiler()
    profiler.start()
    for function in [*ALLOCATORS, profiler.stats]:
        threading.Thread(target=forever, args=[function], daemon=True).start()
    final_work(profiler)


def python_exit():
    leave_running()


def c_exit():
    """exit() skips Python's exit hooks, so it is the handler in C that stops the profiler."""
    leave_running()
    raw.exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
