"""The command line of `make accuracy`."""

import argparse

from benchmarks.accuracy import profilers
from benchmarks.harness import subprocesses
from benchmarks.harness.arguments import add_list, positive
from benchmarks.harness.subprocesses import OURS
from testbed import bursts, programs, servers, services, truth

TABLES = ("programs", "services", "twins", "bursts", "servers", "breakdowns", "locks")
NO_TIMERS = "ours-no-timers"
MAIN_INTERPRETERS = ("3.11", "3.14", "3.14t")  # the long tables would take too long on all


def parse(description: str | None) -> argparse.Namespace:
    """The options. `python` is None unless it was given, as each table has its own default."""
    parser = argparse.ArgumentParser(prog="make accuracy", description=description)
    add_list(parser, "--tables", TABLES)
    in_words = f"all for twins, else {','.join(MAIN_INTERPRETERS)} and those of the peers"
    add_list(parser, "--python", subprocesses.INTERPRETERS, [in_words])
    parser.set_defaults(python=None)
    add_list(parser, "--only", [OURS, NO_TIMERS, *profilers.PEERS])
    add_list(parser, "--programs", programs.PROGRAMS)
    add_list(parser, "--services", services.SERVICES)
    add_list(parser, "--cores", ["1", "2"])
    add_list(parser, "--workloads", truth.WORKLOADS)
    add_list(parser, "--bursts", bursts.KINDS)
    add_list(parser, "--servers", servers.SERVERS)
    note = "bursts that run at once, as they mostly sleep (default: 4)"
    parser.add_argument("--jobs", type=positive(int), default=4, metavar="N", help=note)
    note = "multiplies every duration; sampling error goes with its inverse root (default: 1)"
    parser.add_argument("--scale", type=positive(float), default=1, metavar="N", help=note)
    note = "of each twins workload of stacks; the others take a part of it (default: 15)"
    parser.add_argument("--seconds", type=positive(float), default=15, metavar="N", help=note)
    note = "profile programs and services with record(), at 1 kHz, instead of Profiler()"
    parser.add_argument("--record", action="store_true", help=note)
    return parser.parse_args()
