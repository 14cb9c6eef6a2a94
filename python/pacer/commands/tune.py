"""`pacer tune`: from a site's URLs to a schedule that has been tried under load."""

import argparse
import json
import ssl
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..attacks.audit import INCONCLUSIVE, STATUS
from ..attacks.options import within
from ..attacks.recording import urls
from ..attacks.recording.client import HttpClient
from ..attacks.recording.options import host_and_port, seconds
from ..base import address, units
from ..base.errors import EXIT_DONE, EXIT_FAILED, InputError
from ..base.units import MS, SECOND, format_time
from ..config import schedule
from ..config.schedule import Schedule
from ..profpace import fit, size_classes, tuning, visits
from ..profpace.crowd import Outcome
from ..profpace.report import percent
from .profile import parse_share

SHARES = (0.25, 0.5, 0.85, tuning.OVERLOAD)  # of the admitted rate
MAX_URLS = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, units.argument(units.whole(1, 10**9))
    add("source", type=Path, metavar="URLS|LOG", help="a list of URLs, or an access log")
    add(
        "--to",
        type=units.argument(host_and_port),
        required=True,
        metavar="HOST:PORT",
        help="the server, on this machine. It is loaded to its limit, so use a test copy",
    )
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the site.toml to write")
    add("--base", type=Path, metavar="FILE", help="start from this (default: FILE, if it exists)")
    add("--origin", metavar="URL", help="put before a log's paths (default: http:// and --to)")
    add("--cacert", type=Path, metavar="FILE", help="trust these certificates for https")
    add("--min-size", type=count, metavar="N", help="make size classes anew, each of N replies")
    add(
        "--miss-rate",
        type=units.argument(parse_share),
        default="0.5%",
        metavar="SHARE",
        help="the share of exchanges that may miss (default: 0.5%%)",
    )
    add(
        "--utilisation",
        type=within(float, 0.01, 1),
        default=0.7,
        metavar="SHARE",
        help="of the server's peak to admit; more means a longer delay (default: 0.7)",
    )
    add("--rate", type=units.argument(units.parse_rate), help="the fastest that a reply may go")
    time = units.argument(units.time_within(0, SECOND))
    add("--slack", type=time, metavar="TIME", help="added to each time limit (default: two epochs)")
    epoch = units.argument(units.time_within(50 * units.US, 100 * MS))
    add("--epoch", type=epoch, default="1ms", metavar="TIME", help="the engine's (default: 1ms)")
    add("--connections", type=within(int, 1, 1000), default=32, metavar="N", help="(default: 32)")
    add(
        "--seconds",
        type=units.argument(lambda text: seconds(text + "s" * text[-1:].isdigit())),
        default="5",
        metavar="N",
        help="of each step of load (default: 5)",
    )
    add(
        "--repeat",
        type=within(int, 1, 100_000),
        default=30,
        metavar="N",
        help="audited visits a URL",
    )
    add("--alpha", type=within(float, 1e-12, 0.5), default=0.01, help="the audit's (default: 0.01)")
    add("--no-audit", action="store_true", help="leave out the audit, which needs root and tcpdump")
    add("--json", action="store_true", help="print the result as JSON")
    parser.epilog = "Exit status: 0 tuned, 1 leak or too many misses, 2 bad input, 3 inconclusive."


def _urls(args: argparse.Namespace) -> list[urls.Url]:
    targets = visits.targets(args.source)
    if not targets:
        return [url for each in urls.read(args.source).values() for visit in each for url in visit]
    origin = (args.origin or f"http://{address.join(*args.to)}").rstrip("/")
    try:
        return [urls.parse_url(origin + target) for target in targets[-MAX_URLS:]]
    except ValueError as error:
        raise InputError(f"--origin {origin}: {error}; write it like https://example.org") from None


def _site(args: argparse.Namespace, scratch: Path, cell: int) -> tuning.Site:
    try:
        tls = ssl.create_default_context(cafile=args.cacert)
    except OSError as error:
        raise InputError(f"{args.cacert}: no PEM certificates read: {error.strerror}") from None
    engine = ["--epoch", format_time(args.epoch), "--cell", cell]
    return tuning.Site(
        args.to,
        _urls(args),
        lambda to: HttpClient(to, tls, 120).visit,
        args.connections,
        scratch,
        engine,
    )


def _say(news: str) -> None:
    print(f"pacer: {news}", file=sys.stderr, flush=True)


def _table(plain: list[Outcome], steps: list[tuning.Step]) -> str:
    row = "{:>9} {:>9} {:>9} {:>9} {:>9} {:>8} {:>14}".format
    lines = [
        row("offered", "served", "unshaped", "median", "99th", "padding", "misses"),
        row("a second", "a second", "ms", "ms", "ms", "", "").rstrip(),
    ]
    for direct, step in zip(plain, steps, strict=True):
        shaped = step.outcome
        numbers = shaped.offered, shaped.served, 1e3 * direct.median, 1e3 * shaped.median
        texts = [f"{number:,.1f}" for number in (*numbers, 1e3 * shaped.p99)]
        lines.append(row(*texts, percent(step.padding), f"{step.misses:,} of {step.exchanges:,}"))
    return "\n".join(lines)


def _describe(site: Schedule, result: dict[str, Any], table: str, output: Path) -> None:
    print(f"Behind a tunnel, the server peaks at {result['peak']:,.1f} requests a second.")
    print(
        f"The schedule admits {site.load}, and replies after {format_time(site.default.delay_ns)}."
    )
    if limits := site.size_limits():
        print(f"Size classes, in bytes: {', '.join(map(str, limits))}")
    print(f"\n{table}\n")
    predicted = result["prediction"]
    expected = f", and {percent(predicted['misses'])} were predicted" if predicted else ""
    print(f"Misses: {percent(result['misses'])}{expected}.")
    if not result["miss_rate_kept"]:
        print("FAILED: that is too many. Lower --utilisation, or raise --slack.")
    if found := result["audit"]:
        verdict = found["verdict"].replace("-", " ")
        print(f"Audit at twice the load: {verdict}; {'; '.join(found['reasons'])}.")
        print(*(f"  {url}" for url in result["audited"]), sep="\n")
    print(f"Wrote {output}.")


def run(args: argparse.Namespace) -> int:
    if args.output.is_dir() or not args.output.parent.is_dir():
        raise InputError(f"-o {args.output}: name a file in a folder that exists")
    start = args.base or (args.output if args.output.exists() else None)
    base = schedule.load(start) if start else Schedule()
    spacing = -(-base.cell * 8 * SECOND // args.rate) if args.rate else base.default.spacing_ns
    goal = fit.Goal(args.miss_rate, 2 * args.epoch if args.slack is None else args.slack, spacing)

    with TemporaryDirectory(prefix="pacer-tune-") as scratch:
        site = _site(args, Path(scratch), base.cell)
        _say(f"fetching {len(set(site.urls)):,} URLs once")
        found = tuning.survey(site)
        sizes = size_classes.distinct_sizes(found.samples)
        base = size_classes.fit(sizes, base, args.min_size)
        if not any(class_id for class_id, _ in found.asked.values()):
            _say("warning: no reply had an indicator, so each is padded to the largest")
        elif 0 < len(sizes) < (args.min_size or size_classes.STOCK_MIN_SIZE):
            _say(f"warning: the replies have only {len(sizes)} sizes to hide among; list more URLs")
        peak = tuning.peak(site, found, base, goal, args.seconds)
        _say(f"learning at {args.utilisation * peak:,.1f} requests a second")
        fitted, prediction = tuning.learn(
            site, found, base, goal, args.utilisation * peak, args.seconds
        )
        comment = f"Fitted by `pacer tune`, for a miss rate of {percent(args.miss_rate)}."
        schedule.dump(fitted, args.output, comment)

        rates = [share * tuning.admitted(fitted, found) for share in SHARES]
        _say("trying rising loads, without the schedule and with it")
        with site.crowd() as crowd:
            crowd.open_all(site.urls[0])
            plain = [crowd.run(site.urls, rate, args.seconds) for rate in rates]
        pair, audit = [] if args.no_audit else tuning.unlike_classmates(found, fitted), None
        with tuning.Tunnels(site, fitted) as tunnels, tunnels.crowd() as crowd:
            steps = [tunnels.step(crowd, rate, args.seconds) for rate in rates]
            if pair:
                _say("auditing")
                flags = ["--repeat", args.repeat, "--alpha", args.alpha]
                flags += ["--cacert", args.cacert] if args.cacert else []
                audit = tuning.audit(site, tunnels, crowd, rates[-1], pair, flags)

    kept = tuning.kept(steps, args.miss_rate)
    result = {
        "format": 1,
        "peak": peak,
        "load": asdict(fitted.load) if fitted.load else None,
        "unshaped": list(map(asdict, plain)),
        "shaped": list(map(asdict, steps)),
        "prediction": asdict(prediction) if prediction else None,
        "misses": sum(step.misses for step in steps) / sum(step.exchanges for step in steps),
        "miss_rate_kept": kept,
        "audited": [url.text for url in pair],
        "audit": audit,
    }
    if args.json:
        print(json.dumps(result, indent=2))
    else:
        _describe(fitted, result, _table(plain, steps), args.output)
    if not (pair or args.no_audit):
        _say("no two URLs share a class, so nothing is hidden to audit; list more")
    if not kept:
        return EXIT_FAILED
    return EXIT_DONE if args.no_audit else STATUS[audit["verdict"] if audit else INCONCLUSIVE]
