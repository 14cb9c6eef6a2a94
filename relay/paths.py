"""Chooses a client's first relays and its paths."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from . import policy
from .config import ClientConfig
from .directory import Relay
from .wire import Order

FIRSTS = 3  # whoever blocks a client's first relays can't walk it through more than these
MAX_STEPS = 2000  # of a search

_random = random.SystemRandom()


def _shuffled(relays: Iterable[Relay]) -> list[Relay]:
    """Each comes first with a chance in proportion to its bandwidth."""
    return sorted(relays, key=lambda relay: _random.expovariate(relay.bandwidth))


def exits_for(relays: Iterable[Relay], target: str | None) -> list[Relay]:
    """The exits whose rules promise most for a target, or with None, all."""
    scores = {
        each: policy.promise(each.exit, target) if target else bool(each.exit) for each in relays
    }
    best = max([1, *scores.values()])
    return [relay for relay, score in scores.items() if score == best]


def choose(
    config: ClientConfig, first: Relay, relays: Collection[Relay], exits: Iterable[Relay]
) -> list[Relay] | None:
    """The exit is drawn first, so that the shape of the network does not weigh on it."""
    kinds = (Order.SHAPED, Order.UNSHAPED) if config.unshaped else (Order.SHAPED,)

    def walks(path: list[Relay], last: Relay) -> Iterator[list[Relay]]:
        yield path
        if len(path) == config.hops - 1:
            choices = [last]
        else:
            choices = _shuffled(each for each in relays if each.operator != last.operator)
        taken = {each.operator for each in path}
        for relay in choices if len(path) < config.hops else ():
            if relay.operator not in taken and path[-1].link_to(relay) in kinds:
                yield from walks([*path, relay], last)

    for last in _shuffled(each for each in exits if each.operator != first.operator):
        for path in islice(walks([first], last), MAX_STEPS):
            if len(path) == config.hops:
                return path
    return None


def firsts(config: ClientConfig, relays: Collection[Relay], kept: Sequence[bytes]) -> list[Relay]:
    """In order of use: those kept from before, then shaped ones that are no exit, then the rest."""
    exits = exits_for(relays, None)
    order = sorted(
        _shuffled(each for each in relays if each.entry and (each.tunnel or config.unshaped)),
        key=lambda each: (
            config.first.index(each.name) if each.name in config.first else 0,
            kept.index(each.key) if each.key in kept else len(kept),
            not each.tunnel,
            bool(each.exit),
        ),
    )
    named = (each for each in order if each.name in config.first or not config.first)
    return list(islice((each for each in named if choose(config, each, relays, exits)), FIRSTS))
