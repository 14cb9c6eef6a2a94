"""Two hosts on one link, a web server, a tunnel, and the recording of visits across them."""

import ctypes
import json
import os
import ssl
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pacer.attacks import formats, report, summary
from pacer.attacks.audit import audit
from pacer.attacks.models import Settings
from pacer.attacks.recording import session, urls
from pacer.attacks.recording.client import HttpClient
from pacer.attacks.recording.tap import Tap
from pacer.lab import servers, tunnel
from pacer.lab.namespaces import linked_namespaces
from pacer.lab.path import emulated_path

REPOSITORY = Path(__file__).parents[2]
NGINX_MODULE = REPOSITORY / "build/nginx/ngx_http_pacer_module.so"
LINK_RATE = "100mbit"
WIDE_AREA = {"rtt": 0.060, "rate": 100e6, "loss": 0.005}
TUNNEL_PORT, PROBE_PORT = 4500, 9999
HIDDEN, ANY = "hidden", "any"
CLONE_NEWNET = 0x40000000
# Roomy, so that a busy machine causes few departures.
TIMING = """
[default]
grid = "20ms"
decide = "14ms"
delay = "16ms"
spacing = "{spacing}"

[first]
delay = "30ms"
"""


@dataclass(frozen=True)
class Run:
    """How an experiment is run. A small one has few visits, and is for `make test`."""

    out: Path
    data: Path
    small: bool = False
    models: tuple = ("kfp",)
    alpha: float = 0.01
    control: bool = True
    epochs: int | None = None
    priority: int = 0

    @property
    def engine_flags(self):
        return ["--priority", str(self.priority)]


@contextmanager
def inside(namespace):
    """Sockets that this thread opens, and programs that it starts, belong to the namespace."""
    libc = ctypes.CDLL(None, use_errno=True)

    def enter(file):
        if libc.setns(file.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    with open("/proc/thread-self/ns/net") as home, open(f"/proc/{namespace.pid}/ns/net") as away:
        enter(away)
        try:
            yield
        finally:
            enter(home)


def cluster(source, folder, spacing, *flags):
    (folder / "timing.toml").write_text(TIMING.format(spacing=spacing))
    plan = folder / "plan"
    done = tunnel.pacer("cluster", source, "-o", plan, "--base", folder / "timing.toml", *flags)
    assert done.returncode == 0, done.stderr
    return plan


def url(name):
    return urls.parse_url(f"https://{servers.HOST_NAME}/{name}")


class Lab(ExitStack):
    """On the local link the server's host sends through HTB. A neighbour gets what it leaves."""

    def __init__(self, run, name, wide=False):
        super().__init__()
        self.run, self.ends = run, {}
        self.folder = run.out / name
        self.traces = self.folder / "traces"
        self.traces.mkdir(parents=True)
        if wide:
            path = self.enter_context(emulated_path(**WIDE_AREA))
            self.client, self.server = path.client, path.server
            return
        self.client, self.server = self.enter_context(linked_namespaces())
        share = f"rate 1mbit ceil {LINK_RATE} burst 30k cburst 30k quantum 1514"
        for line in (
            "qdisc add dev wire root handle 1: htb default 10",
            f"class add dev wire parent 1: classid 1:1 htb rate {LINK_RATE} burst 30k cburst 30k"
            " quantum 1514",
            f"class add dev wire parent 1:1 classid 1:10 htb {share} prio 0",
            f"class add dev wire parent 1:1 classid 1:20 htb {share} prio 7",
            "qdisc add dev wire parent 1:20 pfifo limit 10000",
            f"filter add dev wire parent 1: protocol ip u32 match ip dport {PROBE_PORT} 0xffff"
            " flowid 1:20",
        ):
            self.server.run(f"tc {line}")

    def hypaced(self, host, name, *flags):
        """Start a build of hypaced, as a provider would. Returns the flags that attach to it."""
        path = Path(self.enter_context(tempfile.TemporaryDirectory())) / "socket"
        words = [REPOSITORY / "build/meson" / name, "--socket", path, "--ready-fd", 1, *flags]
        command = [*host.prefix, *map(str, words), *self.run.engine_flags]
        daemon = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.callback(daemon.terminate)
        assert daemon.stdout.readline(), f"{name} did not start"
        return ["--hypaced", path]

    def open_tunnel(self, to, *flags, client_flags=()):
        """Return the client's local port."""
        key, address = tunnel.make_key(self.folder / "key"), f"{self.server.address}:{TUNNEL_PORT}"
        engine = [] if "--hypaced" in flags else self.run.engine_flags
        with inside(self.server):
            server = tunnel.serve(self.folder, key, to, *engine, *flags, listen=address)
        self.ends["server"] = self.enter_context(server)
        engine = [] if "--hypaced" in client_flags else self.run.engine_flags
        with inside(self.client):
            client = tunnel.connect(self.folder, key, address, *engine, *client_flags)
        self.ends["client"] = self.enter_context(client)
        client.wait_until_up()
        return client.port

    def serve(self, root, plan=None, client_flags=()):
        """Start nginx with TLS, and with a plan, a tunnel to it. Returns a client for it."""
        main, server = "", f"listen {self.server.address}:443 ssl;"
        if plan:
            main, server = f'load_module "{NGINX_MODULE}";', f'include "{plan}/nginx.conf";'
        with inside(self.server):
            web = self.enter_context(
                servers.nginx(self.folder / "nginx", root, main=main, server=server)
            )
        address = self.server.address, 443
        if plan:
            schedule = "--schedules", plan / "site.toml"
            address = "127.0.0.1", self.open_tunnel(web.https, *schedule, client_flags=client_flags)
        return HttpClient(address, ssl.create_default_context(cafile=web.cert))

    def record(self, visit, labels, plan, watch="tcp or udp", snap_length=128):
        """Call visit(label) by `plan`, and capture at the client's host."""

        def visitor(label, _):
            return visit(label)

        visitors = {label: partial(visitor, label) for label in labels}
        with inside(self.client):
            tap = Tap("wire", watch, self.traces, snap_length)
            recording = session.record(visitors, tap, self.traces, plan)
        facts = {
            "overruns": recording.overruns,
            "load": os.getloadavg()[1],
            "departures": {end: each.departures() for end, each in self.ends.items()},
            "batches": {end: each.counters()["batches"] for end, each in self.ends.items()},
        }
        (self.folder / "facts.json").write_text(json.dumps(facts))


def load(run, name):
    options = formats.CaptureOptions(client=formats.End.parse("192.0.2.1"), cell_size=1440)
    return formats.load(run.out / name / "traces", options)


def judge(run, name, dataset, window=0.05, models=None):
    """Audit, print, and write NAME.html and NAME.json."""
    models = run.models if models is None else models
    settings = Settings(epochs=run.epochs, window=window, folder=run.out / "trainings")
    result = audit(dataset, models, settings, run.alpha, run.control)
    facts = run.out / name / "facts.json"
    note = facts.read_text() if facts.exists() else ""
    print(f"== {name}\n{summary.text(result)}\n{note}\n", file=sys.stderr, flush=True)
    (run.out / f"{name}.json").write_text(json.dumps(result.as_json()))
    if not run.small:
        (run.out / f"{name}.html").write_text(report.html(result, dataset, name, note))
    return result
