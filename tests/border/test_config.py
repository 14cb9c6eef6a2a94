"""The file, the manual's account of it, and the pairing of names' addresses."""

import re
from ipaddress import ip_address

import pytest

from pacer.base.errors import InputError
from pacer.border import abi, config, servers
from pacer.border.layout import Layout
from pacer.border.names import Record
from pacer.lab.campus import CONFIG, PREFIX, SERVER4, SERVER6
from pacer.lab.checkout import REPOSITORY
from pacer.lab.tunnel import pacer

PAGE = REPOSITORY / "Documentation/border.md"


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "border.toml").write_text(text)
        return config.load(tmp_path / "border.toml")

    return read


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("::/64", "::/80", ":2: prefix .* give a /64"),
        ("::/64", "::1/64", f"write {PREFIX}"),
        (PREFIX, "fe80::/64", "can't be routed"),
        ("10.1.0.0/16", "0.0.0.0/0", ":3: clients has more addresses"),
        ('"wan"', '"lan"', ":5: outside has lan, which is inside too"),
        ('"lan"', '"a b"', "not an interface's name"),
        ("secret", 'rotation = "1ms"\nsecret', "from 2s to"),
        ("secret", 'rotaton = "5s"\nsecret', "did you mean rotation"),
        ("secret", 'nat64 = "64:ff9b::/80"\nsecret', "is no NAT64 prefix"),
        ("secret", 'state = "border.key"\nsecret', "would overwrite"),
        ("secret", "format = 2\nsecret", "upgrade Pacer"),
        ('tcp = "pass"', "", "lacks tcp"),
        ('tcp = "pass"', 'tcp = "allow"', r':9: \[policy\] tcp .* write "pass" or "drop"'),
        (SERVER4, "10.1.0.9", r":14: \[servers.lab\] ipv4 10.1.0.9 is not beyond the border"),
        (f'ipv6 = "{SERVER6}"', "", "ipv6 has 0 addresses"),
        ("ipv4 =", 'hold = "6s"\nipv4 =', "outlasts a key"),
        ("ipv4 =", 'name = "a.example"\nipv4 =', "keep the name or the addresses"),
        ("[servers.lab]", f'[servers.a]\nipv4="{SERVER4}"\nipv6="2001:db8::1"\n[servers.b]', "a's"),
        (f'"{SERVER4}"', str([f"192.0.2.{n}" for n in range(9)]), "stands for over 8"),
        (CONFIG[CONFIG.index("[servers") :], "", "hides nothing"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(CONFIG.replace(old, new))


def test_check_names_all_mistakes_at_once(tmp_path):
    text = CONFIG.replace("/64", "/99").replace('"drop"', "3").replace(SERVER4, "1.2.3")
    (tmp_path / "border.toml").write_text(text)
    done = pacer("border", "check", "border.toml", cwd=tmp_path)
    assert (done.returncode, re.findall(r"toml:(\d+)", done.stderr)) == (2, ["2", "11", "14"])


def test_the_manual(load):
    page = PAGE.read_text()
    assert len(load(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]).servers) == 3
    assert [each.name for each in abi.COUNTERS if f"`{each.name}`" not in page] == []
    rows = re.findall(r"\| /(\d+) \| /(\d+) \| (\d+) \|.*?\| (\d+) \|", page)
    assert len(rows) == 5
    for prefix, clients, *bits in (map(int, row) for row in rows):
        layout = Layout.of(prefix, 1 << 32 - clients)
        assert [layout.padding_bits, layout.tag_bits] == bits


def paired(load, current, earlier=()):
    current, earlier = (tuple(map(ip_address, each)) for each in (current, earlier))
    record = Record(current, dict.fromkeys(current + earlier, 0), answered=True)
    pairs = servers.pair(load(CONFIG + '[servers.a]\nname = "a.example"'), {"a.example": record})
    return {str(four): str(six) for four, (six, _) in pairs.forward.items()}, pairs


def test_an_address_that_has_left_a_name_stays_protected(load):
    forward, pairs = paired(load, ["192.0.2.2", "2001:db8::2"], ["192.0.2.1", "2001:db8::1"])
    assert forward["192.0.2.1"] == forward["192.0.2.2"] == "2001:db8::2"
    assert ip_address("192.0.2.1") in pairs.back[ip_address("2001:db8::1")]
    assert not pairs.problems


def test_a_name_cannot_claim_the_networks_own_addresses_or_the_tables(load):
    forward, _ = paired(load, ["10.1.0.7", SERVER4, "2001:db8::2"])
    assert forward == {SERVER4: SERVER6}


@pytest.mark.parametrize(
    "addresses, problem",
    [
        (["192.0.2.8"], "has no AAAA record"),
        ([*(f"192.0.2.{n}" for n in range(9)), "2001:db8::2"], "over 8 IPv4 addresses"),
    ],
)
def test_an_address_with_no_partner_is_dropped_and_reported(load, addresses, problem):
    forward, pairs = paired(load, addresses)
    assert forward["192.0.2.8"] == "::" and problem in pairs.problems[0]
