"""pacer reload"""

import argparse

from ..base.errors import EXIT_DONE, PacerError
from ..base.log import say
from ..runtime import instances


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pids", type=int, nargs="*", metavar="PID", help="(default: all of yours)")
    parser.epilog = "Open flows go on, unless their key or mode changed. An error changes nothing."


def run(args: argparse.Namespace) -> int:
    answers = instances.ask_all(args.pids, "reload")
    if not answers:
        raise PacerError(instances.NONE_RUNNING)
    for pid, answer in answers.items():
        if "error" in answer:
            say(f"process {pid} was not reloaded: {answer['error']}")
        else:
            print(f"process {pid} reloaded ({answer['summary']})")
    return max(int(answer.get("status", EXIT_DONE)) for answer in answers.values())
