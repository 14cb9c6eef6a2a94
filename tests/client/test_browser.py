"""Real Chromium, as the client opens it: the site goes through the tunnel, and never round it."""

import os
import subprocess
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from pacer.lab import client, servers, tunnel
from pacer.lab.client import Client
from pacer.lab.namespaces import linked_namespaces

HEADLESS = ["--headless", "--disable-gpu", "--disable-component-update", "--dump-dom"]
HEADLESS += ["--no-sandbox"] * (os.geteuid() == 0)


def test_listed_sites_go_through_it_and_never_round_it(tmp_path):
    heard = {}

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            heard[self.path] = self.client_address[0]
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            listed = f"<img src='http://{far.address}:{port}/listed'>"
            self.wfile.write(f"{listed}<img src='http://192.0.2.3:{port}/other'>".encode())

        def log_message(self, *_):
            pass

    def handle(connection):
        Page(connection, connection.getpeername(), SimpleNamespace())

    def browse(url):
        heard.clear()
        flags = (tmp_path / "words").read_text().split("\n")[:-2]
        command = [*near.prefix, "chromium", *HEADLESS, *flags, url]
        subprocess.run(command, capture_output=True, timeout=120)

    # It stands in for a browser, so that the test can open a real one with no screen.
    (tmp_path / "browser").write_text(
        f"#!/bin/sh\ncd '{tmp_path}' && printf '%s\\n' \"$@\" > draft && mv draft words\n"
    )
    (tmp_path / "browser").chmod(0o700)
    with (
        linked_namespaces() as (near, far),
        servers.tcp_server(handle, "0.0.0.0", far.socket()) as port,
    ):
        far.run("ip address add 192.0.2.3/24 dev wire")
        body = f"""
            [shape.bursts]
            cover = "2mbit"
            burst = "1s"
            [service.0]
            to = "127.0.0.1:{port}"
            names = ["site.test:80", "{far.address}:{port}"]
        """
        config = client.write_server(tmp_path, body, far.address)
        words = [client.invite(config, "alice"), "--browser", tmp_path / "browser"]
        with (
            tunnel.up(config, far.prefix),
            Client(tmp_path / "kept", *words, namespace=near) as reader,
        ):
            reader.wait((tmp_path / "words").exists, "open a browser")
            assert (tmp_path / "words").read_text().endswith(f"http://127.0.0.1:{reader.port}/\n")
            browse("http://site.test/page")
        assert heard["/page"].startswith("127.")
        assert heard["/listed"] == heard["/page"]
        assert heard["/other"] == near.address

        browse(f"http://192.0.2.3:{port}/page")
        assert heard["/other"] == near.address
        assert "/listed" not in heard
