"""The pseudonym domain's zone. One wildcard answers for every name, issued or not."""

import time
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address

from ..base.errors import InputError
from . import config


def _records(owner: str, ips: Iterable[IPv4Address | IPv6Address]) -> list[str]:
    return [f"{owner} IN {'A' if ip.version == 4 else 'AAAA'} {ip}" for ip in ips]


def render(settings: config.Store) -> str:
    def is_inside(host: str) -> bool:
        return f".{host}".endswith(f".{settings.domain}")

    servers, store = settings.name_servers, settings.url.host
    for given, example in (
        (bool(settings.gate_addresses), 'gates = ["192.0.2.1"]'),
        (bool(settings.store_addresses) or not is_inside(store), 'store = ["192.0.2.10"]'),
        (bool(servers), 'servers = ["ns1.provider.example"]'),
    ):
        if not given:
            raise InputError(f"{settings.path}: under [dns], add a line such as {example}")
    if inside := next(filter(is_inside, servers), None):
        cure = f"name servers outside {settings.domain}"
        raise InputError(f"{settings.path}: [dns] servers has {inside}, a gate's name; {cure}")
    lines = [
        f"$ORIGIN {settings.domain}.",
        "$TTL 300",
        f"@ IN SOA {servers[0]}. hostmaster {int(time.time())} 3600 600 1209600 300",
        *(f"@ IN NS {server}." for server in servers),
        *_records(f"{store}.", settings.store_addresses if is_inside(store) else []),
        *_records("*", settings.gate_addresses),
    ]
    return "\n".join(lines) + "\n"
