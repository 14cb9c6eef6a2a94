"""`pacer demo keys`: two hosts serve HTTPS with a leased key, and then one is revoked."""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..keycentre import admin, lab
from ..service import certificates

HOSTS = "edge1", "edge2"


def _step(command: str, meaning: str) -> None:
    print(f"\n$ pacer keys {command}\n  {meaning}", flush=True)


def _demonstrate(stack: ExitStack, folder: Path) -> bool:
    lab.program("nginx")
    print("Making two hosts with software TPMs, and a key centre.", flush=True)
    factory = lab.Factory(folder / "factory")
    hosts = {n: lab.Host(stack, folder / n, factory.make(folder / n / "chip")) for n in HOSTS}
    home = lab.Home(stack, folder / "home", [factory.issuer]).start()
    records = home.records

    _step("add www key.pem --certificate chain.pem", "The key is at home, encrypted.")
    site = home.add("www", certificates.new_key()).certificate
    for name, host in hosts.items():
        _step(f"invite {name} --group edge", f"{name} proves its TPM, and quotes its software.")
        host.configure(admin.invite(records, name, "edge", None))
        host.start()
    for host in hosts.values():
        host.agent.wait_to_say("(check: grant)")
    _step("record v1 edge1", "What edge1 has booted becomes the policy.")
    admin.record(records, "v1", "edge1", None)
    _step("grant www --group edge --policy v1", "Stock nginx signs with it, through PKCS#11.")
    admin.grant(records, "www", "edge", ["v1"], "process")
    ports = {}
    for name, host in hosts.items():
        host.wait_for("www")
        server = lab.nginx(
            stack, folder / name / "web", {"www": host.site("www")}, host.environment
        )
        ports[name] = server.ports["www"]

    def visit() -> list[bool]:
        served = [lab.serves(port, site) for port in ports.values()]
        for (name, port), fine in zip(ports.items(), served, strict=True):
            outcome = "200 OK" if fine else "handshake fails"
            print(f"    {name}  https://127.0.0.1:{port}/  {outcome}")
        return served

    before = visit()
    began = time.monotonic()
    admin.revoke(records, "node", "edge2")
    lab.until(lambda: not lab.serves(ports["edge2"], site), "edge2 to stop")
    _step("revoke node edge2", f"edge2 has erased the key, {time.monotonic() - began:.1f} s later.")
    after = visit()

    _step("log --last 4", "Each entry is chained to the one before.")
    for row in list(records.entries())[-4:]:
        facts = json.loads(row.facts)
        subject = facts.get("node") or f"credential {facts.get('credential', '')[:8]}"
        print(f"    {row.number:>2}  {row.link[:12]}  {row.event:<10}  {subject}")
    return before + after == [True, True, True, False]


def run() -> int:
    with tempfile.TemporaryDirectory(prefix="pacer-keys-") as folder, ExitStack() as stack:
        right = _demonstrate(stack, Path(folder))
    print("\nOnly edge2 has stopped." if right else "\nThat is wrong; please report it.")
    return EXIT_DONE if right else EXIT_FAILED
