"""Exits' rules and clients' paths. Nothing here opens a socket."""

import asyncio
import random
from collections import Counter
from ipaddress import ip_address
from types import SimpleNamespace

import pytest

from pacer.relay import paths, policy
from pacer.relay.client import Circuit, Client
from pacer.relay.directory import Relay

PUBLIC = "93.184.0.1"
EVERYTHING = "*:* 0.0.0.0/0:* [::/0]:* site.test:443"


def rules(text):
    return tuple(map(policy.parse_rule, text.split()))


def allows(text, ip, host="site.test", port=443, own=False):
    return policy.allows(rules(text), host, port, ip_address(ip), own)


def test_an_exit_reaches_only_what_is_listed():
    assert not allows("", PUBLIC)
    for rule in ("*:443", "SITE.test.:400-500", "*.test:*", "93.184.0.0/16:443"):
        assert allows(rule, PUBLIC)
        assert rules(str(*rules(rule))) == rules(rule)
    for rule in ("*:80", "ite.test:443", "*.site.test:443", "93.185.0.0/16:443", "[::/0]:443"):
        assert not allows(rule, PUBLIC)
    assert not allows("*.site.test:443", PUBLIC, "othersite.test")


@pytest.mark.parametrize(
    ("ip", "rule"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("0.0.0.0", "0.0.0.0"),
        ("10.1.2.3", "10.0.0.0/8"),
        ("172.31.0.1", "172.31.0.0/16"),
        ("192.168.1.1", "192.168.1.1"),
        ("100.64.0.1", "100.64.0.0/10"),
        ("169.254.7.7", "169.254.0.0/16"),
        ("239.1.1.1", "239.0.0.0/8"),
        ("::1", "[::1]"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
        ("64:ff9b::a00:1", "[64:ff9b::/96]"),
        ("2002:a00:1::", "[2002::/16]"),
        ("fd00::1", "[fd00::/8]"),
        ("fe80::1", "[fe80::/64]"),
    ],
)
def test_a_private_address_needs_naming(ip, rule):
    assert not allows(EVERYTHING, ip)
    assert not allows(f"{EVERYTHING} {rule}:22", ip)
    assert allows(f"{rule}:443", ip)


def test_so_does_the_exits_own():
    assert not allows(f"{EVERYTHING} 93.184.0.0/16:*", PUBLIC, own=True)
    assert allows(f"{PUBLIC}:443", PUBLIC, own=True)


@pytest.mark.parametrize("text", ["*", "a.test", "*:0", "*:9-8", "10.0.0.1/8:1", "a b:1", "::1:1"])
def test_a_bad_rule_is_refused(text):
    with pytest.raises(ValueError, match="write as|choose from"):
        policy.parse_rule(text)


def relay(name, operator=None, bandwidth=1, exit="", shaped=True, entry=True, links=None):
    addresses = ("udp", None) if shaped else (None, "tcp")
    facts = operator or name, *addresses, bandwidth, entry, links, rules(exit)
    return Relay(name, name.encode(), *facts)


def client(**settings):
    return SimpleNamespace(**{"hops": 3, "unshaped": False, "first": ()} | settings)


def draw(relays, target="site.test:443", **settings):
    path = paths.choose(client(**settings), relays[0], relays, paths.exits_for(relays, target))
    return path and "".join(each.name for each in path)


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(paths, "_random", random.Random(1))


def test_paths_follow_bandwidth_and_never_repeat_an_operator():
    relays = [relay("a"), relay("b", bandwidth=3), relay("c"), relay("x", exit="*:443")]
    relays += [relay("d", "a", 99), relay("e", "x", 99), relay("y", "a", 99, exit="*:443")]
    drawn = Counter(draw(relays) for _ in range(1000))
    assert drawn.keys() == {"abx", "acx"}
    assert 700 < drawn["abx"] < 800
    assert draw(relays, hops=4) in ("abcx", "acbx")
    assert (draw(relays, hops=2), draw(relays, hops=5)) == ("ax", None)


def test_paths_keep_to_links_and_to_exits_that_allow_the_site():
    relays = [relay("a", links=("b",)), relay("b"), relay("c")]
    relays += [relay("x", exit="site.test:443"), relay("y", exit="10.0.0.0/8:443")]
    assert {draw(relays) for _ in range(50)} == {"abx"}
    assert (draw(relays, "other.test:443"), draw(relays, "10.0.0.1:443")) == ("aby", "aby")
    assert draw(relays, "site.test:80") is draw(relays, "192.168.0.1:443") is None


def test_unshaped_links_are_used_only_when_asked_for():
    relays = [relay("a"), relay("b", shaped=False), relay("x", exit="*:443")]
    assert draw(relays, unshaped=True) is None  # x offers b no link
    relays[2] = relay("x", exit="*:443", shaped=False)
    assert (draw(relays), draw(relays, unshaped=True)) == (None, "abx")
    assert paths.firsts(client(), relays, []) == []


def test_first_relays_are_kept_and_few():
    relays = [relay(name) for name in "abcdefg"] + [relay("x", exit="*:443", bandwidth=999)]
    relays += [relay("n", entry=False, bandwidth=999)]

    def firsts(kept="", **settings):
        found = paths.firsts(client(**settings), relays, [name.encode() for name in kept])
        return "".join(each.name for each in found)

    assert set("".join(firsts() for _ in range(50))) == set("abcdefg")
    assert {firsts("zgbda") for _ in range(20)} == {"gbd"}
    assert firsts("gbd", first=("c", "b")) == "cb"


def test_a_cut_circuit_retires_the_spares_that_share_a_relay_with_it():
    async def cut():
        raise ConnectionResetError

    def circuit(path, site=None):
        return Circuit(path.split(), SimpleNamespace(alive=True, run=cut), site)

    used, sharing, apart = circuit("a b c", "site.test"), circuit("d b e"), circuit("d e f")
    user = Client.__new__(Client)
    user._circuits = [used, sharing, apart]
    asyncio.run(user._run(used))
    assert user._spares() == [apart]
