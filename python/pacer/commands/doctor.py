"""pacer doctor"""

import argparse
import errno
import json
import select
import socket
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import abi
from ..base.address import Address, parse_remote
from ..base.errors import EXIT_DONE, EXIT_FAILED, PacerError
from ..base.units import argument, format_size, whole
from ..config.schedule import parse_cell
from ..runtime import meter, module

ROOT = Path("/")
CPUS = "sys/devices/system/cpu"
BUFFER_BYTES = 4 << 20  # hypaced asks for twice this
FAST_CLOCKS = ("tsc", "kvm-clock", "arch_sys_counter", "hyperv_clocksource_tsc_page")
PROBES = 3

# The socket module lacks these. For each family: the level, MTU_DISCOVER, MTU, and header bytes.
SO_RCVBUFFORCE = 33
PMTUDISC_DO = 2
MTU_OPTIONS = {
    socket.AF_INET: (socket.IPPROTO_IP, 10, 14, 28),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 23, 24, 48),
}


class Finding(NamedTuple):
    check: str
    verdict: str  # ok, note, warning (it works, but worse) or failed
    found: str
    cure: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peer",
        type=argument(parse_remote),
        metavar="HOST:PORT",
        help=f"check the path to this server, with {PROBES} packets that it will ignore",
    )
    parser.add_argument(
        "--cell",
        type=argument(parse_cell),
        default=abi.CELL_STOCK,
        metavar="BYTES",
        help="the cell that the path must carry (default: 1440)",
    )
    parser.add_argument(
        "--cpu", type=argument(whole(0, 1023)), metavar="N", help="the engine's CPU"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--strict", action="store_true", help="also fail on a warning")
    parser.epilog = "Changes nothing. Run it as the user who will run the tunnel."


def _read(path: str) -> str:
    try:
        return (ROOT / path).read_text().strip()
    except OSError:
        return ""


def _cpu_list(name: str) -> list[int]:
    ranges = (part.split("-") for part in _read(f"{CPUS}/{name}").split(",") if part[:1].isdigit())
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def check_isolation(cpu: int | None) -> Finding:
    online, isolated = _cpu_list("online"), _cpu_list("isolated")
    if cpu is None:
        cpu = (isolated or online or [0])[-1]
    elif cpu not in online:
        return Finding("isolation", "failed", f"CPU {cpu} is not online", "choose another --cpu")
    weaker = "so the masking of single packets is best effort"
    siblings = [n for n in _cpu_list(f"cpu{cpu}/topology/thread_siblings_list") if n != cpu]
    if cpu not in isolated:
        cure = f"boot with isolcpus=managed_irq,domain,{cpu} nohz_full={cpu}, and use --cpu {cpu}"
        cure = cure if len(online) > 1 else "use a machine with a CPU to spare"
        return Finding("isolation", "warning", f"CPU {cpu} is not isolated, {weaker}", cure)
    if siblings:
        found = f"CPU {cpu} shares its core with CPU {siblings[0]}, {weaker}"
        return Finding("isolation", "warning", found, f"echo 0 > /{CPUS}/cpu{siblings[0]}/online")
    return Finding("isolation", "ok", f"CPU {cpu} is isolated; run the engine with --cpu {cpu}")


def check_priority() -> Finding:
    """Nothing needs it, so its lack is no warning."""
    attempt = "import os; os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(10))"
    if not subprocess.run([sys.executable, "-ISc", attempt], capture_output=True).returncode:
        return Finding("priority", "ok", "real-time priority is allowed, if --priority asks for it")
    cure = "give this user `rtprio 10` in /etc/security/limits.conf, or the unit LimitRTPRIO=10"
    return Finding("priority", "ok", f"real-time priority is not allowed. For --priority, {cure}")


def check_buffers() -> Finding:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp, suppress(PermissionError):
        udp.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
        return Finding("buffers", "ok", "this user may size socket buffers freely")
    return judge_buffers()


def judge_buffers() -> Finding:
    caps = {name: int(_read(f"proc/sys/net/core/{name}") or 0) for name in ("rmem_max", "wmem_max")}
    least = format_size(min(caps.values()))
    if min(caps.values()) >= BUFFER_BYTES:
        return Finding("buffers", "ok", f"socket buffers may have {least}")
    return Finding(
        "buffers",
        "warning",
        f"socket buffers are capped at {least}, so a fast tunnel loses cells in a stall",
        "sysctl "
        + " ".join(f"net.core.{n}={2 * BUFFER_BYTES}" for n in caps if caps[n] < BUFFER_BYTES),
    )


def check_aes() -> Finding:
    features = set(_read("proc/cpuinfo").split())
    if "aes" in features and features & {"pclmulqdq", "pmull"}:
        return Finding("aes", "ok", "the CPU has instructions for AES and GHASH")
    return Finding(
        "aes",
        "warning",
        "the CPU has no AES-NI, so the cipher is slow, and its timing may depend on the data",
        "turn it on in the firmware, or pass the host's CPU model to the VM",
    )


def check_clock() -> Finding:
    source = _read("sys/devices/system/clocksource/clocksource0/current_clocksource")
    if source in FAST_CLOCKS:
        return Finding("clock", "ok", f"the clock source is {source}")
    found = f"the clock source is {source or 'unknown'}, which may be too slow to hit a boundary"
    return Finding("clock", "warning", found, "boot with clocksource=tsc, if the TSC is stable")


def check_engine() -> Finding:
    try:
        reading = meter.measure(cells=64, epochs=50)
    except PacerError as error:
        return Finding("engine", "failed", str(error), "reinstall, and check that loopback is up")
    cost = meter.quantile(reading.total("server_prepare", "server_send"), 0.5) / 64
    found = f"it carries cells over loopback, at {cost:,.0f} ns each, with {reading.cipher}"
    return Finding("engine", "ok", found)


def check_module() -> Finding:
    if obstacle := module.obstacle():
        return Finding("module", "note", f"gpaced will stand in for the module: {obstacle}")
    return Finding("module", "ok", "gpace.ko is loaded, and this user may use it")


def _probe(peer: Address, cell: int) -> tuple[int, bool]:
    """Return the largest cell that fits, as far as is known, and whether the port is closed."""
    level, discover, mtu, headers = MTU_OPTIONS[peer.family]
    closed = False
    with socket.socket(peer.family, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(level, discover, PMTUDISC_DO)
        udp.connect(peer.sockaddr)
        # Each narrow hop answers the first packet that is too large for it.
        for _ in range(PROBES):
            try:
                udp.send(bytes(min(cell, udp.getsockopt(level, mtu) - headers)))
                if select.select([udp], [], [], 0.3)[0]:
                    udp.recv(1)
            except OSError as error:
                if error.errno not in (errno.EMSGSIZE, errno.ECONNREFUSED):
                    raise
                closed |= error.errno == errno.ECONNREFUSED
        return (udp.getsockopt(level, mtu) - headers) // 4 * 4, closed


def check_path(peer: Address | None, cell: int) -> Finding:
    if not peer:
        return Finding("path", "note", "not checked; give --peer HOST:PORT")
    try:
        largest, closed = _probe(peer, cell)
    except OSError as error:
        found = f"can't reach {peer}: {error.strerror}"
        return Finding("path", "failed", found, "check the address, routes and firewall")
    if largest < cell:
        found = f"the path to {peer} carries cells of {largest} bytes, not {cell}"
        return Finding("path", "failed", found, f"give both ends --cell {largest}")
    if closed:
        cure = "start `pacer serve` there, or check the port"
        return Finding("path", "failed", f"nothing listens at {peer}", cure)
    found = f"no hop to {peer} refused a cell of {cell} bytes"
    return Finding("path", "ok", f"{found}; one that drops them silently shows in `pacer connect`")


def examine(args: argparse.Namespace) -> Iterator[Finding]:
    yield check_isolation(args.cpu)
    yield from (check() for check in (check_priority, check_buffers, check_aes, check_clock))
    yield from (check_engine(), check_module(), check_path(args.peer, args.cell))


def run(args: argparse.Namespace) -> int:
    findings = list(examine(args))
    if args.json:
        print(json.dumps({"format": 1, "findings": [f._asdict() for f in findings]}, indent=2))
    for finding in [] if args.json else findings:
        head, indent = f"{finding.verdict:<8} {finding.check:<10} ", " " * 20
        print(textwrap.fill(finding.found, 100, initial_indent=head, subsequent_indent=indent))
        if finding.cure:
            print(f"{indent}to fix: {finding.cure}")
    bad = ("failed", "warning") if args.strict else ("failed",)
    return EXIT_FAILED if any(finding.verdict in bad for finding in findings) else EXIT_DONE
