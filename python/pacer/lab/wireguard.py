"""WireGuard between a campus's client and its server."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .campus import SERVER4, Campus
from .hypaced import eventually

CLIENT, SERVER = "172.16.0.1", "172.16.0.2"  # inside the tunnel


def _wg(command: str, given: str | None = None) -> str:
    return subprocess.check_output(["wg", command], input=given, text=True).strip()


@contextmanager
def wireguard(campus: Campus, program: str = "wireguard-go") -> Iterator[None]:
    secrets = [_wg("genkey") for _ in range(2)]
    client_terms = f"endpoint {SERVER4}:51820 persistent-keepalive 3"
    ends = ((campus.server, SERVER, ""), (campus.client, CLIENT, client_terms))
    with ExitStack() as stack:
        for n, (side, address, terms) in enumerate(ends):
            device, key = f"wg{side.pid}", campus.folder / f"wg{n}.key"
            stack.enter_context(campus.running(side, program, "-f", device))
            eventually(Path(f"/var/run/wireguard/{device}.sock").exists)
            key.write_text(secrets[n])
            side.run(
                f"wg set {device} listen-port 51820 private-key {key} "
                f"peer {_wg('pubkey', secrets[1 - n])} allowed-ips 172.16.0.0/24 {terms}"
            )
            side.run(f"ip address add {address}/24 dev {device}")
            side.run(f"ip link set {device} up")
        eventually(
            lambda: "latest handshake" in campus.server.run(f"wg show wg{campus.server.pid}")
        )
        yield
