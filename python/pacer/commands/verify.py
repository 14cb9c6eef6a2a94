"""`pacer verify`: does this running tunnel hide which of these URLs is fetched?"""

import argparse
import json
import shlex
import subprocess
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pacer.abi import counters
from pacer.attacks import formats, options
from pacer.attacks.audit import STATUS
from pacer.attacks.recording import options as recording_options
from pacer.attacks.recording import session, urls
from pacer.attacks.recording.options import host_and_port
from pacer.attacks.recording.tap import Tap
from pacer.base.errors import EXIT_FAILED, InputError, PacerError
from pacer.runtime import instances

# What `pacer status --json` says of each process, by where it runs and its id.
Statuses = dict[tuple[str, int], dict[str, Any]]
HERE, THERE = "here", "there"
HEADER_BYTES = 128  # more than the link, IP and UDP headers and the start of a second cell
REST, LONGEST_VISIT = 0.7, 60  # seconds; no round that `pacer cluster` makes waits as long
UNSEEN = (
    "The server's counters were not seen, so its departures, such as overflows, are unchecked."
    " Give --server-status 'ssh HOST pacer status --json'."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    recording_options.add_arguments(parser)
    options.add_audit(parser)
    add = parser.add_argument
    add("-o", "--out", type=Path, help="keep the traces in this new folder")
    add("--tunnel", metavar="NAME|PID", help="which of your tunnels (default: the only one)")
    add(
        "--server-status",
        metavar="COMMAND",
        help="prints a remote server's `pacer status --json`, as through ssh",
    )
    add(
        "--allow",
        action="append",
        default=[],
        choices=[counter.name for counter in counters.DEPARTURES],
        metavar="DEPARTURE",
        help="report this departure, but don't fail on it, as late_batches on a shared CPU",
    )
    parser.epilog = (
        "Exit status: 0 passed, 1 leak or departure, 2 bad usage or input, 3 inconclusive."
    )


def _statuses(server_status: str | None) -> Statuses:
    answers = instances.ask_all([], "status")
    found = {(HERE, pid): answer for pid, answer in answers.items() if "error" not in answer}
    if server_status:
        try:
            done = subprocess.run(shlex.split(server_status), stdout=subprocess.PIPE, timeout=120)
            found |= {(THERE, each["pid"]): each for each in json.loads(done.stdout)["instances"]}
        except (OSError, ValueError, LookupError, TypeError, subprocess.TimeoutExpired) as error:
            raise PacerError(
                f"--server-status must print what `pacer status --json` does: {error}"
            ) from None
    return found


def _choose(statuses: Statuses, args: argparse.Namespace) -> tuple[int, dict[str, Any]]:
    clients = [
        (pid, tunnel)
        for (place, pid), status in statuses.items()
        for tunnel in status["tunnels"]
        if place == HERE and tunnel["role"] == "client"
    ]
    if not clients:
        raise PacerError("no tunnel to a server is running as this user; start `pacer connect`")
    chosen = [each for each in clients if args.tunnel in (None, str(each[0]), each[1]["name"])]
    if len(chosen) != 1:
        listed = ", ".join(f"{tunnel['name']} (process {pid})" for pid, tunnel in clients)
        raise InputError(f"name one tunnel with --tunnel; you have {listed}")
    if chosen[0][1]["state"] != "up":
        raise PacerError(f"the tunnel to {chosen[0][1]['name']} is not up; see `pacer status`")
    return chosen[0]


def _entrance(tunnel: dict[str, Any], visits: dict[str, list[urls.Visit]]) -> Any:
    """Where to connect, or None if the URLs already name the tunnel's local ends."""
    ends = [host_and_port(text) for text in tunnel["local"].values()]
    every = (url for choices in visits.values() for visit in choices for url in visit)
    if all((url.host, url.port) in ends for url in every):
        return None
    if len(ends) != 1:
        raise InputError(
            f"the tunnel has {len(ends)} local ports; choose one with --connect-to, or reach its"
            " proxy with --command"
        )
    return ends[0]


def _departures(
    before: Statuses, after: Statuses, client: int, received: int
) -> tuple[dict[str, dict[str, int]], bool]:
    """By end, and whether the server was seen: it is whichever sent what the client received."""

    def rise(key: tuple[str, int], name: str) -> int:
        return int(after[key]["counters"].get(name, 0) - before[key]["counters"].get(name, 0))

    ours = HERE, client
    if ours not in after:
        raise PacerError("the tunnel stopped during the recording; see its log")
    # Traces of an idle tunnel would pass any audit.
    if rise(ours, "bytes_received") < received:
        raise PacerError(
            "the fetches did not go through the tunnel; point them at its local port, with"
            " --connect-to or in --command"
        )
    # A server that runs here and is also asked by --server-status must count once.
    servers = {
        (key[1], *after[key]["listen"]): key
        for key in before.keys() & after.keys()
        if after[key]["listen"] and key != ours and rise(key, "bytes_sent") >= received
    }
    found: dict[str, Counter[str]] = {"client": Counter(), "server": Counter()}
    for end, key in [("client", ours), *(("server", key) for key in servers.values())]:
        found[end] += Counter({name: rise(key, name) for name in after[key]["departures"]})
    return {end: dict(counts) for end, counts in found.items()}, bool(servers)


def _explain(departures: dict[str, dict[str, int]], seen: bool, allowed: list[str]) -> str:
    texts = {counter.name: counter.help for counter in counters.DEPARTURES}
    lines = [
        f"  {'allowed' if name in allowed else 'FAILED'}: {count:,} {name} at the {end}."
        f" {texts.get(name, '')}"
        for end, counts in departures.items()
        for name, count in counts.items()
    ]
    return "\n".join(["Departures:" if lines else "Departures: none", *lines, *[UNSEEN][seen:]])


def _time_to_rest(pid: int, tunnel: dict[str, Any]) -> float:
    """A visit runs on after its page has loaded, and a trace must hold all of it."""
    start = moved = time.monotonic()
    last = None
    while time.monotonic() < min(moved + REST + tunnel["rtt_us"] / 1e6, start + LONGEST_VISIT):
        count = _statuses(None).get((HERE, pid), {}).get("counters", {}).get("cells_received")
        moved, last = moved if count == last else time.monotonic(), count
        time.sleep(0.1)
    return moved - start


def run(args: argparse.Namespace) -> int:
    options.check_audit(args)
    visits = urls.read(args.urls)
    if len(visits) < 2:
        raise InputError(f"{args.urls}: list two or more labels that should look alike")
    before = _statuses(args.server_status)
    pid, tunnel = _choose(before, args)
    if not (args.connect_to or args.program or "--proxy-" in (args.browser or "")):
        args.connect_to = _entrance(tunnel, visits)
    host, port = host_and_port(tunnel["peer"])
    # A burst may run for two steps after the last byte, and a close takes a few grid steps.
    tail = session.Plan.tail + (2 * tunnel["burst_us"] + 4 * tunnel["grid_us"]) / 1e6

    with (
        TemporaryDirectory(prefix="pacer-verify-") as scratch,
        recording_options.visiting(visits, args) as visitors,
    ):
        if tunnel["mode"] == "visits":
            next(iter(visitors.values()))(0)
            tail += _time_to_rest(pid, tunnel)
            before = _statuses(args.server_status)
        out = args.out or Path(scratch)
        formats.new_folder(out)
        cells = f"host {host.partition('%')[0]} and udp port {port}"
        tap = Tap(args.interface, cells, out, tunnel["cell"] + HEADER_BYTES)
        recording = session.record(visitors, tap, out, recording_options.plan(args, tail))
        after = _statuses(args.server_status)
        departures, seen = _departures(before, after, pid, max(recording.received, 1))
        dataset = formats.load(out, formats.CaptureOptions(server=formats.End(port=port)))
    recording_options.warn_of_gaps(recording)

    result = options.run_audit(dataset, args)
    failed = any(name not in args.allow for counts in departures.values() for name in counts)
    status = EXIT_FAILED if failed else STATUS[result.verdict]
    extra = {"passed": not status, "departures": departures, "server_counters_seen": seen}
    note = _explain(departures, seen, args.allow)
    options.show(result, dataset, f"the tunnel to {tunnel['name']}", args, note, **extra)
    return status
