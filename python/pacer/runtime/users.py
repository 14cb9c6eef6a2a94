"""A server's clients, for `pacer clients` and `pacer revoke`: who is listed, and who is here."""

import argparse
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from .. import config
from ..base.errors import InputError
from ..base.log import say
from ..config import roster
from ..config.roster import Member, Roster
from . import instances

STOCK_CONFIG = Path("pacer.toml")


def add_flags(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="the server's (default: pacer.toml, if it is here; else those that are running)",
    )
    where.add_argument(
        "--allow",
        type=Path,
        action="append",
        metavar="FILE_OR_FOLDER",
        help="as given to `pacer serve`. May be repeated",
    )


class Users:
    def __init__(self, path: Path | None, sources: list[Path] | None) -> None:
        self._path = path or (STOCK_CONFIG if not sources and STOCK_CONFIG.exists() else None)
        self.sources = sources or []
        self.shared: set[str] = set()  # names of those who have a shared key
        self.anyone = False
        self.tunnels: Counter[str] = Counter()
        if self._path:
            server = config.load(self._path)
            groups = server.host.groups if server.host else ()
            self.sources = [source for group in groups for source in group.sources]
            self.shared = {client.name for client in server.clients}
            self.anyone = any(not group.sources for group in groups)
        elif not sources:
            self.ask_servers(adopt=True)
        if not self.sources and not self.shared:
            raise InputError("found no list of clients; add --allow, or the server's --config")
        if missing := [source for source in self.sources if not source.exists()]:
            raise InputError(f"{missing[0]}: No such file or directory; check the name")

    def ask_servers(self, adopt: bool = False) -> None:
        """Count the tunnels of those that use our lists, or with `adopt`, take up all of theirs."""
        self.tunnels.clear()
        for report in instances.ask_all([], "status").values():
            identity = report.get("identity") or {}
            theirs = [Path(each) for each in identity.get("allow", ())]
            if adopt:
                self.sources += [each for each in theirs if each not in self.sources]
            elif self.sources and {*map(Path.resolve, theirs)}.isdisjoint(
                map(Path.resolve, self.sources)
            ):
                continue
            self.anyone |= identity.get("allow_anyone", False)
            for tunnel in report.get("tunnels", ()):
                if tunnel["role"] == "server":
                    self.tunnels[tunnel["name"]] += tunnel["state"] != "down"
                    if tunnel.get("handshake") == "a shared key":
                        self.shared.add(tunnel["name"])

    def read(self) -> Roster:
        return Roster(self.sources).read(lambda message: say(f"warning: {message}"))

    def revoke(self, names: list[str]) -> list[Member]:
        with ExitStack() as stack:
            for source in sorted({each.resolve().parent: each for each in self.sources}.values()):
                stack.enter_context(roster.locked(source))
            listed = self.read()
            known = {name.lower() for name in (*listed.names(), *self.shared)}
            if unknown := [name for name in names if name.lower() not in known]:
                raise InputError(
                    f"{unknown[0]} is not listed, so none was revoked; see `pacer clients`"
                )
            return listed.remove(names)
