"""Real seccomp filters, which a test's child process installs on itself."""

import ctypes
import errno
import platform
import struct

NAMES = (
    "process_vm_readv",
    "process_vm_writev",
    "pread64",
    "sched_setattr",
    "close_range",
    "seccomp",
    "capget",
    "capset",
    "timer_create",
    "timer_settime",
    "timer_gettime",
    "timer_delete",
    "getitimer",
    "socket",
    "accept4",
    "tgkill",
    "rt_sigtimedwait",
    "clone",
)
BY_MACHINE = {
    "x86_64": "310 311 17 314 436 317 125 126 222 223 224 226 36 41 288 234 128 56",
    "aarch64": "270 271 67 274 436 277 90 91 107 110 108 111 102 198 242 131 137 220",
}
NUMBERS = dict(zip(NAMES, map(int, BY_MACHINE.get(platform.machine(), "").split()), strict=False))
ACTIONS = {"EPERM": 0x50000 | errno.EPERM, "ENOSYS": 0x50000 | errno.ENOSYS, "kill": 0x80000000}
VM_CALLS = ("process_vm_readv", "process_vm_writev")
TIMER_CALLS = ("timer_create", "timer_settime", "timer_delete")

LOAD, JUMP_IF_EQUAL, RETURN, ALLOW = 0x20, 0x15, 0x06, 0x7FFF0000
NUMBER_AT, FOURTH_ARGUMENTS_HIGH_HALF_AT = 0, 44
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1


def refuse(action, calls=VM_CALLS, *, proc_mem=False, every_thread=False):
    """`proc_mem` also refuses any pread at an offset so large that it can only be an address."""
    code = [(LOAD, 0, 0, NUMBER_AT)]
    for call in calls:
        code += [(JUMP_IF_EQUAL, 0, 1, NUMBERS[call]), (RETURN, 0, 0, ACTIONS[action])]
    if proc_mem:
        code += [
            (JUMP_IF_EQUAL, 0, 3, NUMBERS["pread64"]),
            (LOAD, 0, 0, FOURTH_ARGUMENTS_HIGH_HALF_AT),
            (JUMP_IF_EQUAL, 1, 0, 0),
            (RETURN, 0, 0, ACTIONS["EPERM"]),
        ]
    code += [(RETURN, 0, 0, ALLOW)]
    body = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    program = struct.pack("HP", len(code), ctypes.addressof(body))
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.prctl(*map(ctypes.c_long, (PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))) == 0
    numbers = map(ctypes.c_long, (NUMBERS["seccomp"], SET_MODE_FILTER, every_thread))
    assert libc.syscall(*numbers, program) == 0, ctypes.get_errno()
