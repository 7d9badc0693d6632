"""What a process can see of its own CPU timers, and threads that wait in C under them."""

import contextlib
import ctypes
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import seccomp
from support import burn, until, wait_until

WAITS = ("poll", "ppoll", "select", "epoll_wait", "nanosleep", "recv")
CLOCK_MONOTONIC_COARSE = 6
# The highest rate at which a thread gets its timer at once.
KERNEL_HZ = int(1 / time.clock_getres(CLOCK_MONOTONIC_COARSE))

libc = ctypes.CDLL(None, use_errno=True)


def timers():
    """For each of this process's timers, by its id, the thread that it signals."""
    listing = Path("/proc/self/timers").read_text()
    found = re.findall(r"ID: (\d+)\n.*\nnotify: \w+/\w+\.(\d+)", listing)
    return {int(timer): int(tid) for timer, tid in found}


def timers_of(tid):
    return [timer for timer, target in timers().items() if target == tid]


def own_timers():
    return timers_of(threading.get_native_id())


def urgent_action():
    """The words of SIGURG's struct sigaction, whoever set it."""
    action = (ctypes.c_uint64 * 32)()
    assert libc.sigaction(signal.SIGURG, None, action) == 0
    return action


def urgent_handler():
    """Its address, or None for the default action."""
    return urgent_action()[0] or None


def tick_clock_ns(tid):
    """The clock of a thread's timers: its CPU, as the kernel's ticks count it."""
    return time.clock_gettime_ns(~tid << 3 | 4)


def time_left_ns(timer):
    setting = (ctypes.c_long * 4)()
    libc.syscall(*map(ctypes.c_long, (seccomp.NUMBERS["timer_gettime"], timer)), setting)
    return setting[2] * 10**9 + setting[3]


def until_signalled(tid, count):
    """Drives a loop until the thread has handled `count` signals.

    A timer fires once, so one that is still set after it was due has been set again by the handler.
    """
    due_ns, handled = {}, []
    for _ in until(lambda: len(handled) >= count):
        yield
        for timer in timers_of(tid):
            before_ns = tick_clock_ns(tid)
            left_ns = time_left_ns(timer)  # 1 if it has expired, and is about to fire
            if left_ns > 1 and before_ns > due_ns.setdefault(timer, tick_clock_ns(tid) + left_ns):
                handled.append(due_ns.pop(timer))


def burn_until_signalled(count=3):
    for _ in until_signalled(threading.get_native_id(), count):
        burn(0.001)


def burn_until_untimed():
    for _ in until(lambda: not own_timers()):
        burn(0.001)


def count_signals(profile):
    """A lower bound. The sampler's own CPU samples each come with a sample of wall time."""
    return sum(max(0, s.values["cpu-samples"] - s.values["wall-samples"]) for s in profile.samples)


class Waiters:
    """Pairs of threads that run waits.c for as long as the `with` block lasts."""

    def __init__(self, library, pairs):
        self._take_turns = ctypes.CDLL(library).take_turns
        self._pairs = pairs
        self._calls, self._interrupted = ((ctypes.c_uint64 * len(WAITS))() for _ in range(2))
        self.threads = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            ends = [stack.enter_context(e) for _ in range(self._pairs) for e in socket.socketpair()]
            pool = stack.enter_context(ThreadPoolExecutor(len(ends)))
            for end in ends:
                stack.callback(end.shutdown, socket.SHUT_RDWR)
            self._results = [pool.submit(self._wait_in_c, end) for end in ends]
            wait_until(lambda: len(self.threads) == len(ends))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()
        assert not any(future.result() for future in self._results)

    def _wait_in_c(self, end):
        self.threads.append(threading.current_thread())
        return self._take_turns(end.fileno(), self._calls, self._interrupted)

    @property
    def calls(self):
        return dict(zip(WAITS, self._calls, strict=True))

    @property
    def interrupted(self):
        return dict(zip(WAITS, self._interrupted, strict=True))

    def cpu_seconds(self):
        return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in self.threads)

    def interrupt_every_kind(self):
        """The control: the same signal and handler, but sent by tgkill(). Returns how many."""
        sent = 0
        for _ in until(lambda: all(self.interrupted.values())):
            signal.pthread_kill(self.threads[sent % len(self.threads)].ident, signal.SIGURG)
            sent += 1
            time.sleep(0.0005)
        return sent
