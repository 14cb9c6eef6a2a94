"""pacer demo relay: a page through three of five relays, and what each of the three knew."""

import socket
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

from ..base.address import split
from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..base.units import format_size
from ..lab.servers import tcp_server
from ..relay.testbed import Testbed

CLIENT, SITE = "alice", "localhost"
PAGE = b"<!doctype html><title>A clinic</title>" + b"<p>Opening hours.</p>" * 2000


def _web_server(connection: socket.socket) -> None:
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(PAGE), PAGE))
    connection.recv(1)


def run() -> int:
    with (
        tempfile.TemporaryDirectory(prefix="pacer-relay-") as folder,
        tcp_server(_web_server) as port,
        Testbed(Path(folder)) as network,
    ):
        print(
            "Starting five relays and a client on this machine, with cover on every link.",
            flush=True,
        )
        network.add_five(exit=[f"127.0.0.1:{port}"], show_circuits=True)
        network.add_client(CLIENT, spares=1)
        network.publish()
        network.start()

        browser = HTTPConnection(*split(network.settings[CLIENT]["proxy"]), timeout=60)
        network.callback(browser.close)
        browser.set_tunnel(SITE, port)
        began = time.monotonic()
        browser.request("GET", "/")
        page = browser.getresponse().read()
        took, path = time.monotonic() - began, network.path(CLIENT, SITE)
        knew = {name: network.circuits(name) for name in path}

    print(
        f"\n{CLIENT} fetched {format_size(len(page))} from {SITE}:{port} in {took * 1000:.0f} ms, "
        f"through {', '.join(path)}.\nThis is what each relay knew of the circuit:\n"
    )
    for name, onward in zip(path, [*path[1:], f"{SITE}:{port}"], strict=True):
        print(f"  {name:<6} {next(line for line in knew[name] if line.endswith(onward))}")
    both = [name for name, lines in knew.items() if CLIENT in str(lines) and SITE in str(lines)]
    print(f"\nRelays that knew both {CLIENT} and the site: {', '.join(both) or 'none'}.")
    return EXIT_DONE if page == PAGE and not both else EXIT_FAILED
