"""The command-line options that `pacer record` and `pacer verify` share."""

import argparse
import re
import shlex
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from pacer.base import address, units
from pacer.base.errors import InputError
from pacer.profpace import browser

from ..options import within
from .client import CommandClient, HttpClient
from .session import Plan, Recording, Visitor
from .urls import Visit


def host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    if not parts.hostname or not parts.port:
        raise ValueError(f"{text!r} is not an address; write HOST:PORT, or [IPv6]:PORT")
    return parts.hostname, parts.port


def seconds(text: str) -> float:
    if not 0 < (value := units.parse_time(text) / units.SECOND) <= 86400:
        raise ValueError(f"{text!r} is out of range; choose more than 0, and a day at most")
    return value


def _encodings(text: str) -> str:
    if not re.fullmatch(r"[\w ,;=.*-]+", text, re.ASCII):
        raise ValueError(f"{text!r} is not a list of encodings; write it like 'br, gzip'")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "urls",
        type=Path,
        metavar="URLS",
        help="a text file; each line is a URL, or a label and the URLs of one visit",
    )
    group = parser.add_argument_group("recording")
    add, time = group.add_argument, units.argument(seconds)
    add("--repeat", type=within(int, 1, 100_000), default=30, help="visits a label (default: 30)")
    add("--duration", type=time, metavar="TIME", help="of each trace (default: measured first)")
    add("--timeout", type=time, default=30, metavar="TIME", help="of a fetch (default: 30s)")
    add("--interface", default="any", help="to capture on (default: any)")
    add(
        "--connect-to",
        type=units.argument(host_and_port),
        metavar="HOST:PORT",
        help="connect here whatever host a URL names, such as to a tunnel's local end",
    )
    add("--cacert", type=Path, metavar="FILE", help="trust these certificates for https")
    add(
        "--accept-encoding",
        type=units.argument(_encodings),
        default=HttpClient.encoding,
        metavar="LIST",
        help="as in 'br, gzip', or identity for no compression (default: %(default)s)",
    )
    add(
        "--command",
        dest="program",
        metavar="COMMAND",
        help="fetch with this program, as in 'curl -fsS {url}'",
    )
    add(
        "--browser",
        nargs="?",
        const="chromium",
        metavar="COMMAND",
        help="load whole pages in this Chromium, with any flags (default: chromium)",
    )


def _browser(args: argparse.Namespace, hosts: set[str], stack: ExitStack) -> Callable[[Visit], int]:
    if args.program or args.cacert:
        raise InputError("--command and --cacert don't go with --browser; give it its own flags")
    flags = []
    if args.connect_to:
        rules = (f"MAP {host} {address.join(*args.connect_to)}" for host in sorted(hosts))
        flags.append(f"--host-resolver-rules={','.join(rules)}")
    chromium = stack.enter_context(browser.launch(args.browser, args.timeout, flags))

    def load(visit: Visit) -> int:
        chromium.fresh()
        return sum(int(chromium.go(url.text)["bytes"]) for url in visit)

    return load


def _client(args: argparse.Namespace) -> Callable[[Visit], int]:
    if args.program:
        try:
            words = shlex.split(args.program)
        except ValueError as error:
            raise InputError(f"--command: {error}") from None
        if "{url}" not in args.program:
            raise InputError("--command: put {url} where the URL goes")
        if args.connect_to or args.cacert:
            raise InputError("--connect-to and --cacert don't reach --command; give it its own")
        return CommandClient(words, args.timeout)
    try:
        tls = ssl.create_default_context(cafile=args.cacert)
    except OSError as error:
        raise InputError(f"{args.cacert}: no PEM certificates read: {error.strerror}") from None
    return HttpClient(args.connect_to, tls, args.timeout, args.accept_encoding)


def _in_turn(visits: dict[str, list[Visit]], client: Callable[[Visit], int]) -> dict[str, Visitor]:
    def visit(choices: list[Visit], turn: int) -> int:
        return client(choices[turn % len(choices)])

    return {label: partial(visit, choices) for label, choices in visits.items()}


def visitors(visits: dict[str, list[Visit]], args: argparse.Namespace) -> dict[str, Visitor]:
    return _in_turn(visits, _client(args))


@contextmanager
def visiting(
    visits: dict[str, list[Visit]], args: argparse.Namespace
) -> Iterator[dict[str, Visitor]]:
    """As visitors(), or with a browser that runs for as long as the block."""
    hosts = {url.host for choices in visits.values() for visit in choices for url in visit}
    with ExitStack() as stack:
        if args.browser:
            yield _in_turn(visits, _browser(args, hosts, stack))
        else:
            yield visitors(visits, args)


def plan(args: argparse.Namespace, tail: float = Plan.tail) -> Plan:
    return Plan(args.repeat, args.seed, args.duration, tail)


def warn_of_gaps(recording: Recording) -> None:
    if recording.empty:
        print(f"pacer: {recording.empty} visits left no packet, and so no trace", file=sys.stderr)
    if recording.overruns:
        print(
            f"pacer: {recording.overruns} of {recording.traces} visits outlasted their trace of"
            f" {recording.duration:.2f} s, and are cut short; raise --duration",
            file=sys.stderr,
        )
