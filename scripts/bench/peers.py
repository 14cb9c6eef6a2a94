"""Programs that run beside Pacer."""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pacer.lab.hypaced import eventually

NO_WIREGUARD = "wireguard-go needs root, and Go 1.23 or later"


@contextmanager
def running(*words, **options):
    with subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wg(*words, given=None):
    return subprocess.check_output(["wg", *words], input=given, text=True).strip()


@contextmanager
def wireguard_between(folder, sides, program):
    """Join two namespaces, and yield the second one's address inside the tunnel."""
    secrets = [wg("genkey") for _ in range(2)]
    with ExitStack() as stack:
        for ours, side in enumerate(sides):
            theirs, device = 1 - ours, f"wg{side.pid}"
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            stack.enter_context(running(*side.prefix, program, "-f", device, **quiet))
            eventually(Path(f"/var/run/wireguard/{device}.sock").exists)
            (folder / "wg.key").touch(0o600)
            (folder / "wg.key").write_text(secrets[ours])
            side.run(
                f"wg set {device} listen-port 51820 private-key {folder / 'wg.key'} "
                f"peer {wg('pubkey', given=secrets[theirs])} allowed-ips 10.0.0.0/24 "
                f"endpoint {sides[theirs].address}:51820"
            )
            side.run(f"ip address add 10.0.0.{ours + 1}/24 dev {device}")
            side.run(f"ip link set {device} up")
        yield "10.0.0.2"
