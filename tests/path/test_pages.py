"""nginx and curl fetch real pages through exchanges on a wide-area path, and `verify` passes."""

import json
import os
import subprocess

import pytest

from pacer.config import schedule
from pacer.lab import servers
from pacer.lab.checkout import BUILD
from pacer.lab.path import emulated_path
from pacer.lab.tunnel import Tunnel, pacer

CELLS = 24
# The times leave a busy machine room to run nginx and curl.
SCHEDULE = f"""
[default]
grid = "100ms"
request_cells = 2
decide = "150ms"
delay = "160ms"
cells = 2
spacing = "500us"

[class.1]
cells = {CELLS}
"""


def smallest_and_largest():
    room = CELLS * schedule.payload_bytes() - 1024
    pages = sorted((page.stat().st_size, page) for page in servers.PYTHON_DOCS.rglob("*.html"))
    fitting = [page for size, page in pages if size <= room]
    return {
        f"http://localhost/{p.relative_to(servers.PYTHON_DOCS)}": p
        for p in (fitting[0], fitting[-1])
    }


@pytest.mark.skipif(os.geteuid() != 0, reason="tcpdump needs root")
def test_pages_arrive_whole_and_verify_passes(tmp_path):
    pages = smallest_and_largest()
    module = f'load_module "{BUILD}/nginx/ngx_http_pacer_module.so";'
    with (
        emulated_path(rtt=0.06, rate=50e6, loss=0.005) as path,
        servers.nginx(
            tmp_path / "nginx", main=module, server="pacer_class 1;", namespace=path.server
        ) as web,
        Tunnel(tmp_path, web.http, schedule=SCHEDULE, between=(path.client, path.server)) as tunnel,
    ):
        for url, page in pages.items():
            curl = ["curl", "-q", "-fsS", "--connect-to", f"::127.0.0.1:{tunnel.port}", url]
            fetched = subprocess.check_output(
                [*path.client.prefix, *curl], env={"PATH": os.defpath}
            )
            assert fetched == page.read_bytes()

        (tmp_path / "urls.txt").write_text("\n".join(pages))
        words = ["--connect-to", f"127.0.0.1:{tunnel.port}", "--allow", "late_batches", "--json"]
        done = pacer("verify", tmp_path / "urls.txt", *words, prefix=path.client.prefix)
        assert done.returncode == 0, done.stdout + done.stderr
        assert json.loads(done.stdout)["server_counters_seen"]
        assert path.down.lost and tunnel.server.counters()["retransmissions"]
