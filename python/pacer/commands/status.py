"""pacer status"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from ..abi import counters
from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..base.log import say
from ..base.units import format_size, format_time
from ..runtime import bridges, instances

MASKING = {
    "dedicated": "holds: the engine has a CPU to itself",
    "best-effort": "best effort: the engine shares its CPU",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pids", type=int, nargs="*", metavar="PID", help="(default: all of yours)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print all of it as JSON")
    form.add_argument(
        "--prometheus",
        choices=("public", "secret"),
        help="print metrics: those that a provider may see, or all",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="also fail on a departure in the last minute, unless a shared CPU always causes it",
    )
    parser.epilog = "Exits with 1 if nothing runs, or on a problem such as a tunnel that is down."


def _tunnel_lines(tunnel: dict[str, Any]) -> Iterator[str]:
    title = f"tunnel {'from' if tunnel['role'] == 'server' else 'to'} {tunnel['name']}"
    if tunnel["state"] in ("up", "silent"):
        yield f"{title}: {tunnel['state']}, {tunnel['shape']}"
        trip = f"round trip {tunnel['rtt_us'] / 1000:.1f}ms"
        peer = "by TCP" if tunnel.get("via") == "tcp" else tunnel["peer"]
        yield f"  peer {peer}, {trip}, open flows: {tunnel['flows']}"
        if tunnel.get("handshake"):
            yield f"  keys from {tunnel['handshake']}"
    else:
        yield f"{title}: {tunnel['state']}"
    for text in tunnel.get("troubles", {}).values():
        yield f"  warning: {text}"
    if "source" in tunnel:
        yield f"  servers on this machine see it as {tunnel['source']}"
    for service, address in tunnel.get("local", {}).items():
        yield f"  service {service} at {address}"
    if "proxy" in tunnel:
        names = ", ".join(map(ascii, tunnel["names"])).replace("'", "")
        yield f"  proxy at {tunnel['proxy']} for {names or 'no names'}"
    for way in ("received", "sent"):
        if tunnel[f"cells_{way}"]:
            # A tunnel that has run since before an upgrade does not report what it received.
            size, padding = tunnel[f"bytes_{way}"], tunnel.get(f"padding_{way}", 0)
            share = padding / max(1, size + padding)
            yield f"  {way} {format_size(size)} and {format_size(padding)} of padding ({share:.0%})"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    engine = report["engine"]
    times = f"epoch {format_time(engine['epoch_ns'])}, guard {format_time(engine['guard_ns'])}"
    yield f"engine: {engine['hypace']} with {engine['gpace']}, {times}"
    yield f"masking of single packets {MASKING[engine['masking']]}"
    if report["listen"]:
        yield f"listening at {', '.join(report['listen'])}"
    for bridge in report.get("bridges", ()):
        counts = "{connections:,} open, {connections_refused:,} refused".format(**bridge)
        dropped = f"{bridge['datagrams_dropped']:,} datagrams dropped"
        yield f"{bridges.describe(bridge)}; connections: {counts}; {dropped}"
    if identity := report.get("identity"):
        anyone = ", and anyone" if identity["allow_anyone"] else ""
        yield f"identity {identity['public_key']}, allowing {identity['keys']:,} keys{anyone}"
        if refusals := [f"{n:,} {why}" for why, n in identity["turned_away"].items()]:
            yield f"  hellos turned away: {', '.join(refusals)}"
    for tunnel in report["tunnels"]:
        yield from _tunnel_lines(tunnel)
    departures = {name: count for name, count in report["departures"].items() if count}
    yield "departures:" if departures else "departures: none"
    texts = {counter.name: counter.help for counter in counters.ALL}
    for name, count in departures.items():
        recent = " (the last within a minute)" if name in report["recent_departures"] else ""
        if name in report.get("expected_departures", ()):
            recent = " (to be expected on a shared CPU)"
        yield f"  {count:>8,} {name}{recent}: {texts.get(name, '')}"
    if resets := {name: count for name, count in report.get("resets", {}).items() if count}:
        yield "resets:"
        yield from (f"  {n:>8,} {name}: {texts.get(name, '')}" for name, n in resets.items())


def _service_lines(report: dict[str, Any]) -> Iterator[str]:
    yield from report["description"]
    for sample in report["samples"]:
        if sample["value"] and not sample["name"].endswith("_bucket"):
            labels = ", ".join(f"{key} {value}" for key, value in sample["labels"].items())
            name = sample["name"].removeprefix("pacer_").removesuffix("_total")
            yield f"{sample['value']:>10,.12g} {name}" + (f" ({labels})" if labels else "")


def _needs_action(report: dict[str, Any]) -> bool:
    return not {*report.get("recent_departures", ())} <= {*report.get("expected_departures", ())}


def _print(report: dict[str, Any]) -> None:
    print(f"pacer {report['command']}, process {report['pid']}")
    lines = [*(_lines if "tunnels" in report else _service_lines)(report)]
    for problem in report["problems"]:
        lines += f"problem: {problem}".split("\n")
    print("".join(f"  {line}\n" for line in lines))


def _print_metrics(tenants: list[Any], services: list[Any], secret: bool) -> None:
    from ..base.prometheus import Sample, render
    from ..runtime import metrics

    samples = list(metrics.samples(tenants, secret, by_pid=True))
    for report in services if secret else ():
        for each in report["samples"]:
            samples.append(Sample(**each | {"labels": {"pid": report["pid"]} | each["labels"]}))
    print(render(samples), end="")


def run(args: argparse.Namespace) -> int:
    answers = instances.ask_all(args.pids, "status")
    reports = [answer for answer in answers.values() if "error" not in answer]
    if not answers:
        say(instances.NONE_RUNNING)
    for pid, answer in answers.items():
        if "error" in answer:
            say(f"process {pid}: {answer['error']}")
    healthy = 0 < len(reports) == len(answers) and not any(
        report["problems"] or (args.strict and _needs_action(report)) for report in reports
    )

    tenants = [report for report in reports if "tunnels" in report]
    services = [report for report in reports if "tunnels" not in report]
    if args.json:
        whole = {"format": instances.FORMAT, "healthy": healthy}
        print(json.dumps(whole | {"instances": tenants, "services": services}, indent=2))
    elif args.prometheus:
        _print_metrics(tenants, services, args.prometheus == "secret")
    else:
        for report in reports:
            _print(report)
    return EXIT_DONE if healthy else EXIT_FAILED
