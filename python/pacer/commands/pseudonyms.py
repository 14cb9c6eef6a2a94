"""pacer pseudonyms"""

import argparse
from contextlib import closing
from pathlib import Path

from ..base.errors import EXIT_DONE

# Each with its file, and its summary.
ACTIONS = {
    "store": ("store", "the provider's web application, where visitors get pseudonyms"),
    "gate": ("gate", "pass each connection to the tenant that its pseudonym names"),
    "agent": ("agent", "at a tenant, serve a site under its pseudonyms"),
    "zone": ("store", "print the pseudonym domain's DNS zone"),
    "rotate": ("store", "make new names with a new key; old ones keep working"),
    "revoke": ("store", "end one pseudonym"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, (role, summary) in ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("config", type=Path, metavar="FILE", help=f"the {role}'s configuration")
        if name == role:
            action.add_argument("--check", action="store_true", help="read it, and start nothing")
        if name == "revoke":
            action.add_argument("name", metavar="NAME", help="as in the site's X-Forwarded-Host")
    parser.epilog = "`pacer demo pseudonyms` runs them all, with two sample sites."


def run(args: argparse.Namespace) -> int:
    from ..pseudonyms import config

    settings = getattr(config, f"load_{ACTIONS[args.action][0]}")(args.config)
    if getattr(args, "check", False):
        print(f"{args.config}: good")
    elif args.action == "gate":
        from ..pseudonyms import gate

        gate.run(settings)
    elif args.action == "agent":
        from ..pseudonyms import agent

        agent.run(settings)
    elif args.action == "store":
        from ..pseudonyms import store

        store.run(settings)
    elif args.action == "zone":
        from ..pseudonyms import zone

        print(zone.render(settings), end="")
    else:
        from ..pseudonyms.registry import NEW_KEY_AFTER, Registry

        with closing(Registry(settings)) as registry:
            if args.action == "rotate":
                print(f"{registry.rotate()} keys; new names use the newest in {NEW_KEY_AFTER} s")
            else:
                registry.revoke_named(args.name)
                print("revoked")
    return EXIT_DONE
