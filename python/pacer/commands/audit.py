"""`pacer audit`: do these traces give away their labels?"""

import argparse
import json

from pacer.attacks import models, multitab, options
from pacer.attacks.audit import STATUS
from pacer.attacks.trace import Dataset
from pacer.base.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input(parser)
    options.add_audit(parser)
    parser.add_argument(
        "--no-shuffle", action="store_true", help="skip the second training, on shuffled labels"
    )
    parser.epilog = "Exit status: 0 no leak found, 1 leak, 2 bad usage or input, 3 inconclusive."


def _multi_tab(dataset: Dataset, args: argparse.Namespace) -> int:
    if args.report or args.leakage or args.folds > 1:
        raise InputError(f"{args.traces}: a multi-tab set takes no --report, --leakage or --folds")
    result = multitab.audit(dataset, models.expand(args.model), options.settings(args), args.alpha)
    print(json.dumps(result.as_json()) if args.json else multitab.text(result))
    return STATUS[result.verdict]


def run(args: argparse.Namespace) -> int:
    options.check_audit(args)
    dataset = options.load(args, multi_tab=True)
    if dataset.multi_tab:
        return _multi_tab(dataset, args)
    if len(dataset.names) < 2:
        options.warn_of_omissions(dataset)
        raise InputError(
            f"{args.traces}: all traces have the label {dataset.names[0]!r}, and an audit compares"
            " two or more. Use a folder for each label, or name files <label>-<number>"
        )
    result = options.run_audit(dataset, args, control=not args.no_shuffle)
    options.show(result, dataset, options.title(args), args)
    return STATUS[result.verdict]
