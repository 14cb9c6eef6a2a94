"""`pacer qualify`: from a second machine, does this host keep its rate and mask its load?"""

import argparse
import random
import shlex
from collections.abc import Callable

import numpy as np

from pacer import abi
from pacer.attacks import qualify
from pacer.attacks.formats import End
from pacer.base.errors import EXIT_FAILED, EXIT_INCONCLUSIVE, InputError
from pacer.base.units import MS, SECOND, US, argument, parse_rate, time_within, whole

STATUS = {"passed": 0, "failed": EXIT_FAILED, "inconclusive": EXIT_INCONCLUSIVE}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(
        flag: str, parse: Callable[[str], object], stock: object, metavar: str, text: str
    ) -> None:
        more = {"required": stock is None, "default": stock, "metavar": metavar, "help": text}
        parser.add_argument(flag, type=argument(parse), **more)  # type: ignore[arg-type]

    parser.add_argument(
        "server", type=argument(End.parse), metavar="ADDRESS:PORT", help="that sends cover to here"
    )
    option("--rate", parse_rate, None, "RATE", "of that cover")
    option("--epoch", time_within(20 * US, 100 * MS), None, "TIME", "of the host")
    option(
        "--load", shlex.split, None, "COMMAND", "keeps the host busy for {seconds}, as through ssh"
    )
    option("--cell", whole(abi.CELL_MIN, 9000), abi.CELL_STOCK, "BYTES", "(default: 1440)")
    option("--link", parse_rate, 10**9, "RATE", "of the host's NIC (default: 1gbit)")
    option("--interface", str, "any", "NAME", "to capture on (default: any)")
    option("--windows", whole(1, 1000), 20, "N", "idle, and as many loaded (default: 20)")
    option("--window", time_within(100 * MS, 10 * SECOND), SECOND, "TIME", "(default: 1s)")
    parser.epilog = "Exit status: 0 passed, 1 failed, 2 bad usage or input, 3 inconclusive."


def run(args: argparse.Namespace) -> int:
    if not (args.server.address and args.server.port):
        raise InputError("name the server by address and port, as in 192.0.2.10:4500")
    if not any("{seconds}" in word for word in args.load):
        raise InputError(
            "--load must say where {seconds} goes, as in 'ssh guest stress -t {seconds}'"
        )
    promise = qualify.Promise(args.rate, args.cell, args.epoch / SECOND, args.link)
    loaded = random.sample([0, 1] * args.windows, 2 * args.windows)
    seconds = args.window / SECOND
    rows = [
        qualify.observe(args.server, args.interface, promise, args.load if busy else None, seconds)
        for busy in loaded
    ]
    verdict = qualify.judge(np.array(rows), loaded, promise)
    print(*verdict.lines, sep="\n")
    return STATUS[verdict.word]
