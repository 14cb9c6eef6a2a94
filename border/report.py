"""What the border says of itself, in `pacer border check`, `pacer status` and its metrics."""

from collections.abc import Iterator, Mapping

from ..base.prometheus import Sample
from ..base.units import SECOND, format_time
from . import abi
from .config import Config
from .keys import Keyring
from .layout import TAG_BITS_ADVISED
from .servers import Pairs

_POLICIES = {
    "tcp": "TCP to mapped servers",
    "unmapped": "unmapped servers",
    "ipv6": "the clients' own IPv6",
}


def describe(config: Config, keyring: Keyring, pairs: Pairs) -> Iterator[str]:
    layout = config.layout
    yield (
        f"hides {', '.join(map(str, config.clients))} on {', '.join(config.inside)} "
        f"as {config.prefix} on {', '.join(config.outside)}"
    )
    others = f", and all others through {config.nat64}" if config.nat64 else ""
    yield f"servers' addresses: {len(pairs.forward):,}{others}"
    fingerprint = keyring.fingerprint or "not known without the secret"
    yield f"keys rotate every {format_time(config.rotation)}; fingerprint {fingerprint}"
    rate = (SECOND << layout.padding_bits) // config.rotation
    yield f"padding: {layout.padding_bits} bits, so no source repeats below {rate:,} packets/s"
    weak = "; a shorter prefix or fewer clients would help" * (layout.tag_bits < TAG_BITS_ADVISED)
    yield f"tag: {layout.tag_bits} bits, so 1 forged reply in {1 << layout.tag_bits:,} passes{weak}"
    for verb, passes in (("passed with the real address", True), ("dropped", False)):
        if kinds := [text for key, text in _POLICIES.items() if (key in config.passes) == passes]:
            yield f"{verb}: {', '.join(kinds)}"


def samples(counts: Mapping[str, int], pairs: Pairs, problems: int) -> Iterator[Sample]:
    for counter in abi.COUNTERS:
        yield Sample(f"pacer_border_{counter.name}_total", counter.help, {}, counts[counter.name])
    shown = sum(counts[counter.name] for counter in abi.COUNTERS if counter.departure)
    yield Sample("pacer_border_departures_total", "Packets that were not fully hidden", {}, shown)
    yield Sample("pacer_border_servers", "Servers' IPv4 addresses", {}, len(pairs.forward))
    yield Sample("pacer_border_problems", "Problems that `pacer status` lists", {}, problems)
