"""One download under cover on an emulated wide-area path, beside the kernel's BBR."""

import itertools
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

from pacer.lab.checkout import Unavailable
from pacer.lab.path import emulated_path
from pacer.lab.servers import tcp_server
from pacer.lab.tunnel import Tunnel

from .peers import wireguard_between
from .results import Sample

RTTS_MS, LOSSES = (20, 60, 200), (0, 0.5, 2)
SHARED_CASES = (20, 0), (60, 0.5), (200, 0)
WIDE_AREA = {"rtt": 0.04, "rate": 100e6, "loss": 0.005}
WARM_UP, WARM_UP_TRIPS = 2, 15  # seconds, and round trips more
TCP_BUFFER = 32 << 20  # so that memory is not what limits the peer


def pour(connection):
    with suppress(OSError):
        while True:
            connection.sendall(bytes(1 << 16))


class Download(ExitStack):
    """Endless bytes from the server's side of `path`, whose count is `received`."""

    def __init__(self, path):
        super().__init__()
        self.path, self.received = path, 0

    def serve(self, host):
        listener = self.path.server.socket()
        try:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"bbr")
        except OSError:
            raise Unavailable("the kernel has no BBR; try modprobe tcp_bbr") from None
        return self.enter_context(tcp_server(pour, host, listener))

    def start(self, port, host="127.0.0.1"):
        connection = self.enter_context(self.path.client.dial(port, host))

        def drain():
            with suppress(OSError):
                while count := len(connection.recv(1 << 20)):
                    self.received += count

        threading.Thread(target=drain, daemon=True).start()


@contextmanager
def over_tcp(path, host=None):
    host = host or path.server.address
    with Download(path) as download:
        for side, name in ((path.client, "tcp_rmem"), (path.server, "tcp_wmem")):
            side.sysctl(f"net.ipv4.{name}", f"4096 131072 {TCP_BUFFER}")
        download.start(download.serve(host), host)
        yield download


@contextmanager
def under_cover(path, args, mbit):
    with Download(path) as download:
        shape = ["--cover", f"{mbit:g}mbit", "--cover-up", "1mbit"]
        sides = path.client, path.server
        tunnel = Tunnel(args.folder, download.serve("127.0.0.1"), *shape, between=sides)
        download.start(download.enter_context(tunnel).port)
        yield download
        if args.counters:
            print("    server:", {name: n for name, n in tunnel.server.counters().items() if n})
            down = {name: getattr(path.down, name) for name in ("offered", "lost", "overflowed")}
            print("    path:", down)


def rates(downloads, rtt, seconds):
    """In Mbit/s, over the same seconds, so that all meet the same noise."""
    time.sleep(WARM_UP + WARM_UP_TRIPS * rtt)
    start, before = time.monotonic(), [each.received for each in downloads]
    time.sleep(seconds)
    taken = time.monotonic() - start
    return [(each.received - n) * 8e-6 / taken for each, n in zip(downloads, before, strict=True)]


def rounds(args, trial):
    """trial(seed) returns some rates. This returns a Sample of each."""
    rows = [trial(seed) for seed in range(1, args.rounds + 1)]
    return [Sample(list(column)) for column in zip(*rows, strict=True)]


def settings_of(args, rtt_ms, loss):
    settings = {"rtt": rtt_ms / 1e3, "loss": loss / 100, "rate": args.rate * 1e6}
    settings |= {"jitter": args.jitter / 1e3, "reorder": args.reorder / 100, "reorder_delay": 0.008}
    return settings | ({"queue": args.queue / 1e3} if args.queue else {})


def side_by_side(args, settings, mbit, wireguard=None):
    """Samples of Pacer, of TCP and perhaps of wireguard-go, each on a path of its own."""

    def trial(seed):
        with ExitStack() as stack:
            enter = stack.enter_context
            paths = [
                enter(emulated_path(seed=seed, **settings)) for _ in range(2 + bool(wireguard))
            ]
            downloads = [enter(under_cover(paths[0], args, mbit)), enter(over_tcp(paths[1]))]
            for path in paths[2:]:
                host = enter(wireguard_between(args.folder, (path.client, path.server), wireguard))
                downloads.append(enter(over_tcp(path, host)))
            return rates(downloads, settings["rtt"], args.seconds)

    return rounds(args, trial)


def add_ratio(results, measure, ours, tcp):
    ratio = ours.over(tcp)
    text = f"{ours.median:.1f} Mbit/s: {ratio:.2f} × the {tcp.median:.1f} of kernel BBR"
    results.add(measure, text, "at least 0.85 ×", ratio.median >= 0.85)


def lossy(results, args):
    for rtt_ms, loss in itertools.product(args.rtt or RTTS_MS, args.loss or LOSSES):
        samples = side_by_side(args, settings_of(args, rtt_ms, loss), args.ask or args.rate)
        add_ratio(
            results, f"Cover at {args.rate:g} Mbit/s, {rtt_ms:g} ms, {loss:g}% loss", *samples
        )


def wide_area(results, args):
    ours, tcp, *others = side_by_side(args, WIDE_AREA, WIDE_AREA["rate"] / 1e6, args.wireguard)
    add_ratio(results, "Cover at 100 Mbit/s, 40 ms, 0.5% loss", ours, tcp)
    for peer in others:
        text = f"{ours.over(peer):.2f} × its {peer.median:.1f} Mbit/s"
        results.add("Beside wireguard-go on that path, with BBR inside it", text)


def shared(results, args):
    chosen = itertools.product(args.rtt or [60], args.loss or [0])
    for rtt_ms, loss in chosen if args.rtt or args.loss else SHARED_CASES:
        settings = settings_of(args, rtt_ms, loss)

        def trial(seed, settings=settings):
            with (
                emulated_path(seed=seed, **settings) as path,
                under_cover(path, args, args.ask or 2 * args.rate) as ours,
            ):
                # TCP comes second, and must win its share from a full link.
                time.sleep(WARM_UP)
                with over_tcp(path) as tcp:
                    return rates([ours, tcp], settings["rtt"], 2 * args.seconds)

        ours, tcp = rounds(args, trial)
        share = Sample([b / (a + b) for a, b in zip(ours.values, tcp.values, strict=True)])
        results.add(
            f"BBR sharing {args.rate:g} Mbit/s with cover, {rtt_ms:g} ms, {loss:g}% loss",
            f"keeps {share:.0%}: {tcp.median:.1f} Mbit/s beside {ours.median:.1f}",
            "a third or more",
            share.median >= 1 / 3,
        )
