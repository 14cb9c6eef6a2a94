"""pacer keys"""

import argparse
import json
import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base.errors import EXIT_DONE
from ..base.log import say
from ..base.units import SECOND, argument, time_within, whole
from ..keycentre.names import parse_fingerprint, parse_host, parse_name
from ..keycentre.node import abi
from ..runtime import keynode

if TYPE_CHECKING:
    from ..keycentre.records import Records

FOLDER = Path("/etc/pacer-keys")
KINDS = ["key", "node", "credential", "group", "policy"]
NAME = argument(parse_name)
ENTRY = argument(whole(1, 1 << 59))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    home = Path(os.environ.get("PACER_KEYS_CONFIG") or "/var/lib/pacer-centre/centre.toml")

    def action(name: str, summary: str, config: Path | None = home) -> Callable[..., object]:
        sub = actions.add_parser(name, help=summary, description=summary)
        if config:
            text = "(default: %(default)s)"
            sub.add_argument("-c", "--config", type=Path, default=config, metavar="FILE", help=text)
        return sub.add_argument

    add = action("init", "make a centre's configuration and master key")
    add("address", type=argument(parse_host), help="at which nodes will reach it, as HOST:PORT")
    add("--manufacturers", type=Path, action="append", default=[], metavar="FILE",
        help="CA certificates of the TPMs that may join")  # fmt: skip
    add("--role", choices=["both", "centre", "authority"], default="both",
        help="to run the identity authority apart (default: both in one)")  # fmt: skip
    action("serve", "run the centre")
    action("card", "print what a separate authority or centre must know of this one")

    add = action("invite", "print a new node's configuration")
    add("name", type=NAME)
    add("--group", type=NAME, required=True)
    add("--ek", type=argument(parse_fingerprint), help="admit only this TPM; see `pacer keys ek`")

    add = action("add", "store a TLS key or a secret, or rotate one")
    add("name", type=NAME)
    add("file", type=Path, help="a private key in PEM, or without --certificate, any secret")
    add("--certificate", type=Path, metavar="FILE", help="the key's chain, in PEM")
    add("--overlap", type=argument(time_within(0, 30 * 86400 * SECOND)), default="60min",
        metavar="TIME", help="for which the last TLS key still signs (default: 60min)")  # fmt: skip

    add = action("record", "make a policy of a good node's measurements")
    add("name", type=NAME)
    add("source", type=NAME, metavar="NODE", help="its name, or its credential in the log")
    add("--like", type=NAME, metavar="POLICY", help="grant under it all that this policy allows")

    add = action("grant", "let a group have a key, under one or more policies")
    add("name", type=NAME)
    add("--group", type=NAME, required=True)
    add("--policy", type=NAME, action="append", required=True)
    add("--store", choices=["process", "tpm"], default="process", help="(default: process)")

    add = action("revoke", "take keys away")
    add("kind", choices=KINDS)
    add("name", type=NAME)
    add("--group", type=NAME, help="take the key only from this group")

    add = action("list", "show keys, policies, grants, groups and nodes")
    add("--json", action="store_true")
    add = action("log", "check the audit log's chain, and print it")
    add("--last", type=ENTRY, metavar="N", help="print only so many entries")
    add("--json", action="store_true", help="print each entry as a line of JSON")
    action("trim", "drop the oldest entries of the log")("through", type=ENTRY, metavar="NUMBER")
    action("backup", "copy the database to a file, keys still encrypted")("file", type=Path)
    action("restore", "fill a new database from a backup")("file", type=Path)

    action("node", "run a node: attest, and keep the keys of its group", FOLDER / "node.toml")
    add = action("ek", "print the fingerprint of this host's TPM", None)
    add("--tpm", default="device:/dev/tpmrm0", metavar="TCTI", help="(default: %(default)s)")
    action("module", "print the path of the PKCS#11 module", None)
    add = action("read", "print a secret that this host's node holds", None)
    add("socket", type=Path, help="such as /run/pacer-keys/NAME.secret")


def _print_tables(tables: dict[str, list[dict[str, Any]]]) -> None:
    for rows in filter(None, tables.values()):
        lines = [[*map(str.upper, rows[0])], *([*map(str, row.values())] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
        print()
    if not any(tables.values()):
        print("nothing yet; see `pacer keys add` and `pacer keys invite`")


def _print_log(records: "Records", last: int | None, as_json: bool) -> None:
    entries = records.entries()
    for row in deque(entries, last) if last else entries:
        facts = json.loads(row.facts)
        if as_json:
            print(json.dumps(row._asdict() | {"facts": facts}))
            continue
        shown = {name: value for name, value in facts.items() if value and name != "pcrs"}
        said = (f"{k}={','.join(map(str, v)) if type(v) is list else v}" for k, v in shown.items())
        when = datetime.fromtimestamp(row.time, UTC)
        print(f"{row.number} {when:%Y-%m-%dT%H:%M:%SZ} {row.link[:12]} {row.event}", *said)


def _at_home(args: argparse.Namespace, records: "Records") -> None:
    from ..keycentre import admin, backup, inventory

    match args.action:
        case "serve":
            from ..keycentre.server import serve
            from ..service.daemon import stop_signal

            serve(records, stop_signal())
        case "card":
            title = "authority" if records.home.role == "authority" else "centre"
            print(f"\n{admin.card(records).toml(title)}", end="")
        case "invite":
            print(admin.invite(records, args.name, args.group, args.ek), end="")
        case "add" if args.certificate:
            overlap = args.overlap / SECOND
            version = admin.add_key(records, args.name, args.file, args.certificate, overlap)
            print(f"stored the TLS key {args.name}, version {version[:8]}")
        case "add":
            version = admin.add_secret(records, args.name, args.file)
            print(f"stored the secret {args.name}, version {version[:8]}")
        case "record":
            pcrs = admin.record(records, args.name, args.source, args.like)
            for number, value in pcrs.items():
                print(f"PCR {number:>2}  {value}")
            if not any(int(value, 16) for value in pcrs.values()):
                say("nothing was measured, so this admits any software; turn on measured boot")
        case "grant":
            admin.grant(records, args.name, args.group, args.policy, args.store)
        case "revoke":
            admin.revoke(records, args.kind, args.name, args.group)
        case "list" if args.json:
            print(json.dumps({"format": 1} | inventory.inventory(records), indent=2))
        case "list":
            _print_tables(inventory.inventory(records))
        case "log":
            _print_log(records, args.last, args.json)
        case "trim":
            records.trim(args.through)
        case "backup":
            backup.write(records, args.file)
        case "restore":
            backup.restore(records, args.file)
            print("restored; revoke again whatever you revoked after this backup was made")


def run(args: argparse.Namespace) -> int:
    match args.action:
        case "module":
            print(abi.built(abi.MODULE))
        case "read":
            sys.stdout.buffer.write(keynode.read(args.socket))
        case "ek":
            from ..keycentre.node.tpm import Tpm

            print(Tpm(args.tpm).ek_fingerprint())
        case "node":
            from ..keycentre import settings
            from ..keycentre.node import agent
            from ..service.daemon import stop_signal

            agent.run(settings.read_node(args.config), stop_signal())
        case "init":
            from ..keycentre import admin

            admin.create(args.config, args.address, args.role, args.manufacturers)
            print(f"wrote {args.config}; keep a copy of the master.key beside it in a safe place")
        case _:
            from ..keycentre import records, settings

            with closing(records.Records(settings.read_home(args.config))) as opened:
                _at_home(args, opened)
    return EXIT_DONE
