"""`pacer audit`: do these traces give away their labels?"""

import argparse

from pacer.attacks import options
from pacer.attacks.audit import STATUS
from pacer.base.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input(parser)
    options.add_audit(parser)
    parser.epilog = "Exit status: 0 no leak found, 1 leak, 2 bad usage or input, 3 inconclusive."


def run(args: argparse.Namespace) -> int:
    options.check_audit(args)
    dataset = options.load(args)
    if len(dataset.names) < 2:
        options.warn_of_omissions(dataset)
        raise InputError(
            f"{args.traces}: all traces have the label {dataset.names[0]!r}, and an audit compares"
            " two or more. Use a folder for each label, or name files <label>-<number>"
        )
    result = options.run_audit(dataset, args)
    options.show(result, dataset, args.traces.resolve().name, args)
    return STATUS[result.verdict]
