"""pacer clients"""

import argparse
import json
from typing import Any

from ..base.errors import EXIT_DONE
from ..config import keys, roster
from ..runtime import users

FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    users.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print them as JSON")


def run(args: argparse.Namespace) -> int:
    found = users.Users(args.config, args.allow)
    found.ask_servers()
    rows: list[dict[str, Any]] = [
        {
            "name": member.name,
            "tunnels": found.tunnels[member.name],
            "expires": roster.format_date(member.expires) if member.expires else None,
            "expired": member.has_expired(),
            "key": keys.text_of(member.key, keys.PUBLIC),
        }
        for member in found.read().members.values()
    ]
    unkeyed = {"expires": None, "expired": False, "key": None}
    rows += [{"name": name, "tunnels": found.tunnels[name], **unkeyed} for name in found.shared]
    rows.sort(key=lambda row: str(row["name"]).lower())
    if args.json:
        print(json.dumps({"format": FORMAT, "clients": rows}, indent=2))
        return EXIT_DONE
    width = max(len(str(row["name"])) for row in [{"name": "NAME"}, *rows])
    print(f"{'NAME':{width}}  TUNNELS  {'EXPIRES':20}  KEY")
    for row in rows:
        expires = "expired" if row["expired"] else row["expires"] or "never"
        print(f"{row['name']:{width}}  {row['tunnels']:7}  {expires:20}  {row['key'] or 'shared'}")
    return EXIT_DONE
