"""`pacer record`: fetch a list of URLs many times, and save a labelled capture of each visit."""

import argparse
from pathlib import Path

from pacer.attacks import formats
from pacer.attacks.options import within
from pacer.attacks.recording import options, session, urls
from pacer.attacks.recording.tap import Tap
from pacer.base.errors import EXIT_DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_arguments(parser)
    parser.add_argument("-o", "--out", type=Path, required=True, help="a new folder for the traces")
    parser.add_argument(
        "--filter",
        help="tcpdump's, as in 'udp port 4500' for a tunnel (default: TCP with the URLs' servers)",
    )
    parser.add_argument(
        "--snap-length",
        type=within(int, 96, 262144),
        default=128,
        metavar="BYTES",
        help="kept of each packet (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the order (default: 0)")


def run(args: argparse.Namespace) -> int:
    visits = urls.read(args.urls)
    every = (url for choices in visits.values() for visit in choices for url in visit)
    servers = sorted({args.connect_to or (url.host, url.port) for url in every})
    plain = " or ".join(f"(host {host} and tcp port {port})" for host, port in servers)
    tap = Tap(args.interface, args.filter or plain, args.out, args.snap_length)
    with options.visiting(visits, args) as visitors:
        formats.new_folder(args.out)
        recording = session.record(visitors, tap, args.out, options.plan(args))
    options.warn_of_gaps(recording)
    print(f"Saved {recording.traces:,} traces of {recording.duration:.2f} s in {args.out}")
    return EXIT_DONE
