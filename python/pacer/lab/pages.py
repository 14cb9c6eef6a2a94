"""A documentation site for a real browser, across an emulated path, direct or under visits."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import servers, sites
from .path import EmulatedPath, emulated_path
from .tunnel import Tunnel

APACHE_DOCS = Path("/usr/share/doc/apache2-doc/manual")
ORIGIN = f"https://{servers.HOST_NAME}"
SECOND_PORT = 8443  # for a browser that has two ways to the site


def urls(root: Path, folder: str = "") -> list[str]:
    pages = sorted(page for page in (root / folder).rglob("*.html") if not page.is_symlink())
    return [f"{ORIGIN}/{page.relative_to(root)}" for page in pages]


def chromium(to: str, second: str = "~NOTFOUND") -> str:
    """The command of a browser that finds the site at an address, and no other name at all."""
    rules = f"MAP {servers.HOST_NAME}:443 {to},MAP {servers.HOST_NAME}:{SECOND_PORT} {second}"
    flags = ["--ignore-certificate-errors", f"--host-resolver-rules={rules},MAP * ~NOTFOUND"]
    return shlex.join(["chromium", *flags])


@dataclass
class Site:
    folder: Path
    path: EmulatedPath
    web: Any
    direct: str  # the server's address, as the client finds it

    def inside(self, command: str) -> str:
        """A program that runs a command in the client's namespace, with its own arguments."""
        program = self.folder / "inside"
        program.write_text(f'#!/bin/sh\nexec {shlex.join(self.path.client.prefix)} {command} "$@"')
        program.chmod(0o755)
        return shlex.quote(str(program))

    def tunnel(self, visits: Path, *flags: str) -> Tunnel:
        ends = self.path.client, self.path.server
        return Tunnel(
            self.folder, self.web.h2, "--visits", visits, *flags, client_flags=flags, between=ends
        )


@contextmanager
def site(
    folder: Path, root: Path, classes: Path | None = None, extra: str = "", **path: Any
) -> Iterator[Site]:
    """nginx with HTTP/2. It names the classes that `pacer cluster` wrote, if they are given."""
    with emulated_path(**path) as wire:
        listen = f"listen {wire.server.address}:443 ssl http2; {extra}"
        with (
            sites.nginx(folder / "nginx", root, classes, listen, wire.server)
            if classes
            else servers.nginx(folder / "nginx", root, server=listen, namespace=wire.server)
        ) as web:
            yield Site(folder, wire, web, f"{wire.server.address}:443")
