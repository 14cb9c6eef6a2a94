"""`pacer convert`: write a set of traces in another format."""

import argparse
import sys
from pathlib import Path

from pacer.attacks import formats, options
from pacer.base.errors import EXIT_DONE, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input(parser)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder, or a new .npz file")
    parser.add_argument(
        "--to", choices=formats.FORMATS, help="(default: wflib if OUT ends in .npz, else wang)"
    )


def run(args: argparse.Namespace) -> int:
    is_npz = args.out.suffix.lower() == ".npz"
    form = args.to or ("wflib" if is_npz else "wang")
    if is_npz != (form == "wflib"):
        raise InputError(f"{args.out}: OUT ends in .npz for wflib, and is a folder for the others")
    dataset = options.load(args)
    options.warn_of_omissions(dataset)
    formats.save(dataset, args.out, form)
    if form == "wflib" and dataset.has_sizes:
        print("pacer: WFlib keeps directions and times, so the sizes are left out", file=sys.stderr)
    print(f"Wrote {len(dataset):,} traces of {len(dataset.names):,} labels to {args.out}")
    return EXIT_DONE
