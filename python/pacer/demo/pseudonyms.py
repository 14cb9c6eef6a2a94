"""pacer demo pseudonyms: a provider with two sample sites, on loopback."""

import tempfile
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..base.errors import EXIT_DONE, PacerError
from ..lab.servers import free_ports
from ..pseudonyms import haproxy
from ..pseudonyms.cloud import Cloud, Site
from ..service import daemon

DOMAIN = "pop.localhost"  # browsers take every name under localhost for this machine
SITES = {
    "clinic.example": ("Riverside Clinic", "Opening hours, test results and advice."),
    "library.example": ("Town Library", "Books on every subject, and nobody asks why."),
}
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><title>{title}</title>
<body style="font: 1.1rem/1.5 system-ui; max-width: 36rem; margin: 10vh auto; padding: 1rem">
<h1>{title}</h1>
<p>{text}</p>
<p>This is a sample site, {name}. That name is not in your address bar, and was not on the network.
<p><a href="{store}/link?{other}/" referrerpolicy="origin">Go on to {other}</a>, through the linker.
"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def _sample(stack: ExitStack, folder: Path, name: str, store: str, agent: int) -> Site:
    [other], (title, text) = SITES.keys() - {name}, SITES[name]
    (root := folder / name).mkdir()
    page = PAGE.format(title=title, text=text, name=name, store=store, other=other)
    (root / "index.html").write_text(page)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=str(root)))
    threading.Thread(target=stack.enter_context(server).serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    return Site([name], f"127.0.0.1:{agent}", f"127.0.0.1:{server.server_port}", [other])


def run() -> int:
    haproxy.program()
    stop = daemon.stop_signal()
    store, gate, own, *agents = free_ports(3 + len(SITES))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pacer-demo-")))
        url = f"https://{DOMAIN}:{store}"
        sites = [
            _sample(stack, folder, name, url, at) for name, at in zip(SITES, agents, strict=True)
        ]
        tls = {"to_tls": True, "to_ca": "state/authority/ca.pem"}
        sites.append(Site([DOMAIN], f"127.0.0.1:{own}", f"127.0.0.1:{store}", settings=tls))
        print("Starting a store, a gate, and an agent for each site.", flush=True)
        cloud = Cloud(folder, DOMAIN, ("127.0.0.1", store), gate, sites, registrations_per_hour=600)
        parts = [stack.enter_context(cloud).start_store()]
        parts += [cloud.start_gate([f"127.0.0.1:{gate}"], hand_off=False), *cloud.start_agents()]
        print(
            f"\nThe store is at {url}/\n\n"
            f"Open it in a browser, and ask for {' or '.join(SITES)}. The browser will\n"
            "warn you about the store until it trusts the demo's certificate, which is good only\n"
            f"under {DOMAIN}, and only until the demo ends:\n\n    {cloud.ca}\n\n"
            "On one machine the gate proxies, where it would hand off. Press Ctrl-C to stop.",
            flush=True,
        )
        while not stop.wait(1):
            for part in parts:
                if part.process.poll() is not None and not stop.is_set():
                    raise PacerError(f"a part of the demo has stopped. It said:\n{part.log()}")
    return EXIT_DONE
