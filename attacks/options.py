"""The command-line options that the commands of the attack harness share."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pacer.base import units
from pacer.base.errors import InputError

from . import formats, models, summary
from .audit import ALPHA, Audit, audit
from .omissions import printable
from .trace import Dataset


def within(kind: Callable[[str], Any], low: float, high: float = math.inf) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not low <= (value := kind(text)) <= high:
            limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise argparse.ArgumentTypeError(f"must be {limits}")
        return value

    return number


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        type=Path,
        metavar="TRACES",
        help="a folder for each label, Wang-style files, a tar archive of either, or a WFlib .npz",
    )
    group = parser.add_argument_group("reading traces")
    ends = group.add_mutually_exclusive_group()
    for end in "client", "server":
        ends.add_argument(
            f"--{end}",
            action="append",
            type=units.argument(formats.End.parse),
            metavar="ADDRESS[:PORT]",
            help=f"the {end}'s end in captures; may be repeated (default: inferred)",
        )
    group.add_argument(
        "--mtu",
        type=within(int, 576, 1 << 20),
        default=1500,
        help="split offloaded frames that are larger (default: %(default)s)",
    )
    group.add_argument(
        "--cell-size",
        type=within(int, 32, 65535),
        metavar="BYTES",
        help="the UDP payload of each cell in a train (default: inferred)",
    )
    group.add_argument(
        "--test", type=Path, metavar="TRACES", help="test on these, after training on the others"
    )
    group.add_argument("--unmonitored", metavar="LABEL", help="the label of unmonitored traces")
    group.add_argument(
        "--label-from",
        choices=[*map(str, range(1, 9)), "name"],
        metavar="LEVEL|name",
        help="the level of folders, from 1, that has the labels, or the files' names",
    )
    group.add_argument(
        "--limit", type=within(int, 1), metavar="N", help="use only N traces of each label"
    )
    group.add_argument(
        "--skip-bad", action="store_true", help="leave out damaged traces, and count them"
    )


def load(args: argparse.Namespace, multi_tab: bool = False) -> Dataset:
    """`multi_tab` says whether the command can use such a set."""
    client, server = (tuple(ends or ()) for ends in (args.client, args.server))
    dataset = formats.load(
        args.traces,
        formats.CaptureOptions(client, server, args.mtu, args.cell_size),
        args.unmonitored,
        test=args.test,
        label_from=args.label_from,
        limit=args.limit,
        skip_bad=args.skip_bad,
    )
    if dataset.multi_tab and not multi_tab:
        raise InputError(f"{args.traces}: is a multi-tab set, which only `pacer audit` reads")
    return dataset


def title(args: argparse.Namespace) -> str:
    return printable(args.traces.resolve().name)


def warn_of_omissions(dataset: Dataset) -> None:
    for omission in dataset.left_out.listed():
        print(f"pacer: {omission}", file=sys.stderr)


def add_models(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("attacks")
    group.add_argument(
        "--model",
        action="append",
        metavar="NAME",
        help=f"kfp (default); with TensorFlow {', '.join(models.NETWORKS)} or all; none;"
        " or your own FILE.py:CLASS. May be repeated",
    )
    group.add_argument("--epochs", type=within(int, 1), help="of training, for networks")
    group.add_argument(
        "--window",
        type=within(float, 1e-3),
        default=50,
        metavar="MS",
        help="the bins of the paper's CNN, in milliseconds (default: %(default)s)",
    )
    group.add_argument(
        "--folds",
        type=within(int, 2, 100),
        default=1,
        metavar="K",
        help="test each trace once, in K trainings (default: train on 70%%, test on the rest)",
    )
    group.add_argument(
        "--leakage", action="store_true", help="estimate the bits that leak, and the least error"
    )
    group.add_argument(
        "--save",
        type=Path,
        metavar="FOLDER",
        help="keep models and each trace's scores here, and resume from them",
    )
    group.add_argument("--seed", type=within(int, 0, 2**32 - 1), default=0, help="(default: 0)")
    group.add_argument(
        "--alpha",
        type=within(float, 1e-12, 0.5),
        default=ALPHA,
        help="the highest rate of false `leak` verdicts (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_audit(parser: argparse.ArgumentParser) -> None:
    add_models(parser)
    parser.add_argument("--report", type=Path, metavar="HTML", help="also write a report")


def check_audit(args: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the long part of the work."""
    for name in models.expand(args.model):
        models.find(name)
    report = getattr(args, "report", None)
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InputError(f"--report {report}: name a file in a folder that exists")
    if args.save and args.save.exists() and not args.save.is_dir():
        raise InputError(f"--save {args.save}: name a folder")


def settings(args: argparse.Namespace) -> models.Settings:
    return models.Settings(args.seed, args.epochs, args.window / 1e3, args.save)


def run_audit(
    dataset: Dataset, args: argparse.Namespace, control: bool = True, title: str = ""
) -> Audit:
    def tell(news: str) -> None:
        print(f"pacer: {title}{news}; training classifiers", file=sys.stderr, flush=True)

    return audit(
        *(dataset, models.expand(args.model), settings(args), args.alpha, control),
        folds=args.folds,
        leakage=args.leakage,
        before_training=tell,
    )


def show(
    result: Audit,
    dataset: Dataset,
    title: str,
    args: argparse.Namespace,
    note: str = "",
    **extra: object,
) -> None:
    """`note` is added to the text and to the report, and `extra` to the JSON."""
    text = f"{summary.text(result)}\n\n{note}".rstrip()
    print(json.dumps(result.as_json() | extra) if args.json else text)
    if args.report:
        from . import report  # matplotlib takes a second to import

        try:
            args.report.write_text(report.html(result, dataset, title, note), "utf-8", "replace")
        except OSError as error:
            raise InputError(f"--report {args.report}: {error.strerror}") from error
