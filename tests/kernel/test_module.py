"""gpace.ko on each of Debian's kernels, emulated. A kernel's tests share its VM, in order."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

import pytest

from gpace.rig import eventually, is_reset, receive
from kernel import guest
from pacer.config import keys
from pacer.lab import servers, tunnel
from pacer.lab.hypaced import Tap
from support import parts
from vm import HOST_ADDRESS, Image, Kernel, boot_linux

pytestmark = pytest.mark.timeout(1800)

TOP = Path(__file__).parents[2]
PORT = 4500
KEY = keys.generate()
CELLS = {1: 40, 2: 70}
# Real pages, and the classes that nginx indicates for them.
PAGES = {"about.html": 1, "tutorial/interpreter.html": 1, "tutorial/introduction.html": 2}
# A planted leak: a page that does not fit the class that it is served in.
TOO_LARGE = "tutorial/classes.html"
PAGES[TOO_LARGE] = 1
# An out-of-tree module, and an unsigned one. A warning or a bad page sets other bits.
OUR_TAINT = 1 << 12 | 1 << 13

SCHEDULE = """format = 1
[default]
grid = "50ms"
request_cells = 2
decide = "400ms"
delay = "450ms"
cells = 2
""" + "".join(f"[class.{number}]\ncells = {cells}\n" for number, cells in CELLS.items())

TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
NGINX = f"""
load_module /ngx_http_pacer_module.so;
daemon off;
master_process off;
pid /tmp/nginx.pid;
events {{ }}
http {{
    log_format who "$remote_addr $uri";
    access_log /tmp/access.log who;
    {" ".join(f"{kind}_temp_path /tmp;" for kind in TEMPORARY)}
    server {{
        listen 127.0.0.1:8080;
        root /site;
        {" ".join(f"location = /{page} {{ pacer_class {n}; }}" for page, n in PAGES.items())}
    }}
}}
"""


def make_image(series):
    image = Image(Kernel(series))
    image.add_pacer()
    image.add_programs("nginx")
    image.add_file(TOP / f"build/module-{series}/gpace.ko", "/gpace.ko")
    image.add_file(TOP / "build/nginx/ngx_http_pacer_module.so", "/ngx_http_pacer_module.so")
    for folder in ("gpace", "kernel"):
        image.add_tree(TOP / "tests" / folder, f"/tests/{folder}")
    for page in PAGES:
        image.add_file(servers.PYTHON_DOCS / page, f"/site/{page}")
    image.add_text("/nginx.conf", NGINX)
    image.add_text("/site.toml", SCHEDULE)
    image.add_text("/client.key", KEY, 0o600)
    return image


@pytest.fixture(scope="module")
def machine(series, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vm")
    with boot_linux(make_image(series), folder, options="slub_debug=FZP", udp=[PORT]) as vm:
        vm.run("insmod /gpace.ko")
        yield vm


@pytest.fixture
def key(tmp_path):
    path = tunnel.make_key(tmp_path / "client.key")
    path.write_text(KEY)
    return path


def test_version(machine, series, capsys):
    release = machine.run("uname -r").strip()
    with capsys.disabled():
        print(f"\ngpace.ko on Linux {release}")
    assert release.startswith(f"{series}.")
    assert machine.run("stat -c %a /dev/gpace /dev/gpace-control").split() == ["666", "600"]
    assert machine.run("cat /sys/kernel/slab/TCP/poison").strip() == "1"


def start_pacer(machine, words, awaited, keys="--key /client.key"):
    pid = machine.start(
        f"pacer {words} {keys} --priority 0 --epoch 5ms --guard-cap 1ms",
        "/tmp/pacer.log",
    )
    machine.wait_until(f"grep '{awaited}' /tmp/pacer.log || ! kill -0 {pid}")
    assert awaited in (log := machine.run("cat /tmp/pacer.log")), log
    return pid


def visit(page, client, tap, exported):
    """Fetch it, and return its flow once that is gone."""
    seen, url = len(tap.payloads), f"http://127.0.0.1:{client.port}/{page}"
    body = subprocess.check_output(["curl", "-sSf", "--noproxy", "*", "-m", "90", url])
    assert body == (servers.PYTHON_DOCS / page).read_bytes()
    eventually(lambda: not client.status()["tunnels"][0]["flows"], "the flow to end")
    return parts.last_flow([data for _, data in tap.payloads[seen:]], exported)


def notices_extra_parts(flow, cells, machine):
    """Planted leaks: parts of the right lengths, whose number tells something."""
    request, reply, late = (parts.Part(k, 2) for k in (parts.REQUEST, parts.REPLY, parts.LATE))
    longer = parts.Flow([request] * 2 + flow.up, [reply] * 2 + flow.down)
    with pytest.raises(AssertionError, match="too many exchanges"):
        parts.assert_class(longer, cells, machine)
    later = parts.Flow(flow.up, [late] * (parts.lateness(machine) + 1) + flow.down)
    with pytest.raises(AssertionError, match="not counted"):
        parts.assert_class(later, cells, machine)


def test_web_server(machine, tmp_path, key):
    nginx = machine.start("su www-data -c 'exec nginx -e stderr -c /nginx.conf'", "/tmp/nginx.log")
    words = f"serve --listen 0.0.0.0:{PORT} --to 127.0.0.1:8080 --schedules /site.toml"
    server = start_pacer(machine, words, "listening")
    machine.wait_until("wget -qO /dev/null http://127.0.0.1:8080/about.html")
    assert machine.run(f"stat -c %U /proc/{nginx}/fd/..").strip() == "www-data"

    exported = tmp_path / "esp_sa"
    with (
        Tap(machine.udp[PORT]) as tap,
        tunnel.connect(
            tmp_path, key, tap.port, "--keepalive", "20s", "--export-keys", exported
        ) as client,
    ):
        client.wait_until_up()
        flows = {page: visit(page, client, tap, exported) for page in PAGES}
        leaky = flows.pop(TOO_LARGE)
        for page, flow in flows.items():
            parts.assert_class(flow, CELLS[PAGES[page]], machine)
        with pytest.raises(AssertionError, match="not of its class"):
            parts.assert_class(leaky, CELLS[PAGES[TOO_LARGE]], machine)
        notices_extra_parts(flows["about.html"], CELLS[1], machine)

        status = machine.attempt("pacer status").output
        assert "hypaced with module" in status
        source = re.search(r"see it as (\S+)", status)[1]
        assert f"{source} /about.html" in machine.run("cat /tmp/access.log")
        assert machine.attempt("pidof gpaced").status
        assert machine.attempt("rmmod gpace").status, "a module that is in use must stay"

        with servers.dial(client.port) as connection:
            connection.sendall(b"GET /about.html HTTP/1.1\r\nHost: vm\r\n\r\n")
            assert receive(connection, 12) == b"HTTP/1.1 200"
            machine.run(f"kill -KILL {server}")
            assert is_reset(connection)
    machine.run(f"kill {nginx}")


def test_reload(machine):
    machine.wait_until("rmmod gpace")
    machine.run("test ! -e /dev/gpace -a ! -e /dev/gpace-control")
    machine.run("insmod /gpace.ko")


def test_client_end_with_an_identity(machine, tmp_path):
    page, ids = "library/stdtypes.html", tunnel.Identities(tmp_path)
    for file in (ids.server_key, ids.alice):
        machine.run(f"(umask 077; echo {file.read_text().strip()} >/{file.name})")
    calling = "--server-key /server.pub --identity /alice.key --renew 1s --answer-delay 500ms"
    with (
        servers.nginx(tmp_path / "web") as web,
        tunnel.serve(tmp_path, ids, web.http, "--learn") as server,
    ):
        words = f"connect --peer {HOST_ADDRESS}:{server.port} --local 127.0.0.1:9000"
        client = start_pacer(machine, words, "listening", calling)
        server.wait(lambda: server.counters()["renewals"], "replace a session", 240)
        digest = machine.run(f"wget -qO- http://127.0.0.1:9000/{page} | sha256sum").split()[0]
        assert digest == hashlib.sha256((web.root / page).read_bytes()).hexdigest()
        assert "gpace-control" in machine.run(f"ls -l /proc/{client}/fd")
        machine.run(f"kill {client}")


@pytest.fixture(scope="module")
def outcomes(machine):
    output = machine.run("cd /tests && python3 -m kernel.guest", timeout=1500)
    print(output)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("name", guest.ALL)
def test_scenario(outcomes, name):
    if name not in outcomes and any(outcomes.values()):
        pytest.skip("an earlier one failed")
    assert not outcomes[name], outcomes[name]


def test_kernel_log_is_clean(machine):
    machine.wait_until("rmmod gpace")
    log = machine.run("dmesg")
    assert not re.search(r"WARNING|BUG|Oops|Call Trace|overwritten|blocked for", log), log
    assert int(machine.run("cat /proc/sys/kernel/tainted")) & ~OUR_TAINT == 0
