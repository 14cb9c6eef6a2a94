"""What the programs make of single frames. dpkt builds them, and checks the checksums."""

import random
import socket
import struct
from ipaddress import ip_address, ip_network

import dpkt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pacer.border.bare import Bare
from pacer.lab.campus import CLIENTS, CONFIG, PREFIX, SERVER4, SERVER6, UNMAPPED
from pacer.lab.packets import ends, frame, parse, reply, udp

CLIENT, SERVER = (CLIENTS[0], 5000), (SERVER4, 53)
QUESTION = udp(CLIENT, SERVER, b"question")
HELD = CONFIG + 'hold = "5s"\n'
STRICT = CONFIG.replace('"pass"', '"drop"')


def counted(bare):
    return {name: count for name, count in bare.datapath.counters().items() if count}


def assert_sums(data):
    packet = parse(data)
    body = data[14 + (40 if packet.v == 6 else 20) :]
    pseudo = packet.src + packet.dst + struct.pack("!HH", packet.p, len(body))
    assert dpkt.in_cksum(body if packet.p == 1 else pseudo + body) == 0
    assert packet.v == 6 or dpkt.in_cksum(data[14:34]) == 0
    assert len(body) == (packet.plen if packet.v == 6 else packet.len - 20)


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def error(source, to, kind, code, rest, quoted):
    body = struct.pack("!I", rest) + quoted[14:]
    if ":" in source:
        return frame(source, to, 58, dpkt.icmp6.ICMP6(type=kind, code=code, data=body))
    return frame(source, to, 1, dpkt.icmp.ICMP(type=kind, code=code, data=body))


def icmp_of(data):
    at = 54 if data[12] == 0x86 else 34
    kind, code, _, rest = struct.unpack_from("!BBHI", data, at)
    return (kind, code, rest), data[:14] + data[at + 8 :]


@pytest.mark.parametrize("length", [64, 61, 56, 48, 32])
@pytest.mark.parametrize(
    "networks", [["10.1.0.2/32"], ["10.0.0.0/8", "192.168.7.0/24", "172.16.0.0/12"]]
)
def test_out_and_back(length, networks):
    prefix = ip_network(("2001:db8:b0::", length), strict=False) if length > 32 else "2a00:1::/32"
    config = CONFIG.replace(PREFIX, str(prefix)).replace('["10.1.0.0/16"]', str(networks))
    rng, uppers = random.Random(1), set()
    with Bare(config) as bare:
        for network in map(ip_network, networks * 100):
            address = network[rng.choice([0, -1, rng.randrange(network.num_addresses)])]
            client, data = (str(address), rng.randrange(65536)), rng.randbytes(rng.randrange(1453))
            out = bare.outbound(udp(client, SERVER, data))
            source, to = ends(out)
            assert ip_address(source[0]) in ip_network(prefix) and to == (SERVER6, 53)
            back = bare.inbound(reply(out, data))
            assert ends(back) == (SERVER, client) and out[62:] == back[42:] == data
            assert_sums(out)
            assert_sums(back)
            uppers.add(parse(out).src[:8])
    assert len(uppers) >= min(50, 2 ** (64 - length))


def test_nothing_of_a_hosts_header_is_left(bare):
    marks = [{"ttl": 64}, {"ttl": 128, "tos": 0xB9, "id": 77}, {"ttl": 255, "df": 1}]
    assert {bare.outbound(udp(CLIENT, SERVER, **mark))[14:22] for mark in marks} == {
        bytes([0x60, 0, 0, 0, 0, 8, 17, 64])
    }
    assert parse(bare.outbound(udp(CLIENT, SERVER, ttl=3))).hlim == 3
    assert counted(bare) == {"hidden": 4, "probes": 1}


@pytest.mark.parametrize("size", [0, 1, 119, 120, 121, 1452])
def test_a_missing_checksum_is_added(bare, size):
    out = bare.outbound(patched(udp(CLIENT, SERVER, b"\xa5" * size), 40, b"\0\0"))
    assert_sums(out)
    assert not bare.inbound(patched(reply(out), 60, b"\0\0"))
    assert counted(bare) == {"hidden": 1, "checksums_added": 1, "malformed": 1}


def test_every_checksum_is_amended():
    """Among them are one that comes to zero, and one that looks unfinished."""
    with Bare(HELD) as bare:
        for word in range(65536):
            if word % 4096 == 0:
                bare.rotate()
            out = bare.outbound(udp(CLIENT, SERVER, struct.pack("H", word)))
            assert out[60:62] != b"\0\0" and dpkt.in_cksum(out[22:] + b"\0\x11\0\x0a") == 0


def test_a_held_padding_differs_by_client_port_and_server():
    with Bare(HELD) as bare:
        pairs = [(CLIENT, SERVER), (CLIENT, (SERVER4, 54)), ((CLIENTS[0], 1), SERVER)]
        pairs += [((CLIENTS[1], 5000), SERVER)]
        seen = [{ends(bare.outbound(udp(*pair)))[0] for _ in range(20)} for pair in pairs]
    assert max(map(len, seen)) <= 2  # the key may rotate
    assert len(set().union(*seen)) == sum(map(len, seen))


def test_forged_replies_reach_nobody(bare):
    good = reply(bare.outbound(QUESTION))
    assert bare.inbound(good)
    for bit in range(8 * 46, 8 * 58):  # the client's half of the address, and both ports
        assert not bare.inbound(patched(good, bit // 8, bytes([good[bit // 8] ^ 1 << bit % 8])))
    assert not bare.inbound(patched(good, 22, ip_address("2001:db8:5::54").packed))
    rng = random.Random(1)
    passed = sum(
        bool(bare.inbound(patched(patched(good, 46, rng.randbytes(8)), 56, rng.randbytes(2))))
        for _ in range(20_000)
    )
    assert passed <= 1  # 1 run in 4,000 has one, and a border with no tag passes 7,500
    assert counted(bare)["forged"] == 97 + 20_000 - passed


def test_a_reply_comes_from_the_address_that_was_called():
    other = '[servers.two]\nipv4 = ["192.0.2.1", "192.0.2.2"]\nipv6 = "2001:db8:5::2"'
    with Bare(CONFIG + other) as bare:
        for server in (("192.0.2.1", 53), ("192.0.2.2", 53)):
            out = bare.outbound(udp(CLIENT, server))
            assert ends(bare.inbound(reply(out)))[0] == server
            assert not bare.inbound(udp((SERVER6, 53), ends(out)[0]))


@pytest.mark.parametrize(
    "prefix, embedded",
    [  # RFC 6052 §2.4
        ("2001:db8::/32", "2001:db8:c000:221::"),
        ("2001:db8:100::/40", "2001:db8:1c0:2:21::"),
        ("2001:db8:122::/48", "2001:db8:122:c000:2:2100::"),
        ("2001:db8:122:300::/56", "2001:db8:122:3c0:0:221::"),
        ("2001:db8:122:344::/64", "2001:db8:122:344:c0:2:2100:0"),
        ("2001:db8:122:344::/96", "2001:db8:122:344::c000:221"),
    ],
)
def test_nat64(prefix, embedded):
    with Bare(f'nat64 = "{prefix}"' + CONFIG.replace(PREFIX, "fd00:b0::/64")) as bare:
        out = bare.outbound(udp(CLIENT, ("192.0.2.33", 53)))
        assert ends(out)[1] == (embedded, 53)
        assert ends(bare.inbound(reply(out))) == (("192.0.2.33", 53), CLIENT)
        assert ends(bare.outbound(QUESTION))[1] == (SERVER6, 53)


def test_the_well_known_prefix_takes_only_global_addresses():
    with Bare('nat64 = "64:ff9b::/96"' + STRICT) as bare:
        assert ends(bare.outbound(udp(CLIENT, ("1.2.3.4", 9))))[1] == ("64:ff9b::102:304", 9)
        assert not bare.outbound(udp(CLIENT, ("192.168.1.1", 9)))
        assert bare.outbound(local := udp(CLIENT, ("10.1.9.9", 9))) == local


@pytest.mark.parametrize("verb, outcome", [("pass", "passed"), ("drop", "dropped")])
def test_policies(verb, outcome):
    with Bare(STRICT.replace('"drop"', f'"{verb}"')) as bare:
        for data in (
            frame(CLIENTS[0], SERVER4, 6, dpkt.tcp.TCP()),
            udp(CLIENT, (UNMAPPED, 53)),
            udp(("2001:db8:1::2", 5000), (SERVER6, 53)),
        ):
            assert bare.outbound(data) == (data if verb == "pass" else None)
        for near in (
            udp(CLIENT, ("10.1.2.3", 53)),
            udp(("0.0.0.0", 68), ("255.255.255.255", 67)),
            udp(("fe80::2", 546), ("ff02::1:2", 547)),
            frame(CLIENTS[0], "10.1.2.3", 17, b"end", offset=100),
        ):
            assert bare.outbound(near) == near
        assert counted(bare) == {f"{kind}_{outcome}": 1 for kind in ("tcp", "unmapped", "ipv6")}


@pytest.mark.parametrize(
    "data, why",
    [
        (udp(CLIENT, SERVER, bytes(16), mf=1), "fragments"),
        (frame(CLIENTS[0], SERVER4, 17, b"end", offset=100), "fragments"),
        (udp(CLIENT, SERVER, hl=6, opts=b"\1\1\1\1"), "unsupported"),
        (udp(("10.2.0.2", 1), SERVER), "strangers"),
        (patched(QUESTION, 24, b"\0\1"), "malformed"),
        (patched(QUESTION, 38, b"\0\x09"), "malformed"),
        (QUESTION[:-1], "malformed"),
        (QUESTION[:12] + b"\x81\0\0\1" + QUESTION[12:], "unsupported"),
    ],
)
def test_what_cannot_be_translated_is_dropped_and_counted(bare, data, why):
    assert not bare.outbound(data)
    assert counted(bare) == {why: 1}


def test_a_fragment_of_a_reply_is_counted(bare):
    assert not bare.inbound(patched(reply(bare.outbound(QUESTION)), 20, b"\x2c"))
    assert counted(bare) == {"hidden": 1, "fragments": 1}


@pytest.mark.parametrize(
    "data, told",
    [(udp(CLIENT, SERVER, bytes(1453)), (3, 4, 1480)), (udp(CLIENT, SERVER, ttl=1), (11, 0, 0))],
)
def test_the_borders_own_errors(bare, data, told):
    made = bare.outbound(data)
    assert_sums(made)
    assert icmp_of(made) == (told, data[:106])
    assert parse(made).dst == socket.inet_aton(CLIENTS[0])


@pytest.mark.parametrize(
    "six, four",
    [  # RFC 7915 §5.2
        *(((1, code, 0), (3, new, 0)) for code, new in enumerate((1, 10, 1, 1, 3))),
        ((2, 0, 1400), (3, 4, 1380)),
        ((2, 0, 68), (3, 4, 1260)),
        ((3, 1, 0), (11, 1, 0)),
        ((4, 1, 6), (3, 2, 0)),
        *(((4, 0, at), (12, 0, new << 24)) for at, new in ((6, 9), (7, 8), (23, 12), (39, 16))),
        *((six, None) for six in ((4, 0, 2), (4, 0, 40), (4, 2, 0), (1, 5, 0), (128, 0, 0))),
    ],
)
def test_errors_for_a_client(bare, six, four):
    out = bare.outbound(QUESTION)
    made = bare.inbound(error("2001:db8:9::1", ends(out)[0][0], *six, out))
    if four is None:
        assert not made and counted(bare)["unsupported"]
        return
    assert_sums(made)
    told, quoted = icmp_of(made)
    assert told == four and ends(quoted) == (CLIENT, SERVER) and quoted.endswith(b"question")
    forged = patched(out, 37, bytes([out[37] ^ 1]))
    assert not bare.inbound(error("2001:db8:9::1", ends(forged)[0][0], *six, forged))


@pytest.mark.parametrize("program", ["outbound", "guard"])
@pytest.mark.parametrize(
    "four, six",
    [  # RFC 7915 §4.2
        *(((3, code, 0), (1, new, 0)) for code, new in ((0, 0), (1, 0), (3, 4), (9, 1), (13, 1))),
        ((3, 2, 0), (4, 1, 6)),
        ((3, 4, 1400), (2, 0, 1420)),
        ((3, 4, 576), (2, 0, 1280)),
        ((11, 0, 0), (3, 0, 0)),
        *(((12, 0, at << 24), (4, 0, new)) for at, new in ((2, 4), (8, 7), (15, 8), (19, 24))),
        *(
            (four, None)
            for four in ((3, 14, 0), (4, 0, 0), (5, 0, 0), (12, 0, 4 << 24), (12, 1, 0))
        ),
    ],
)
def test_errors_for_a_server(bare, program, four, six):
    made = bare.run(program, error("10.1.0.77", SERVER4, *four, udp(SERVER, CLIENT, bytes(99))))
    if six is None:
        assert not made and counted(bare) == {"unsupported": 1}
        return
    assert_sums(made)
    told, quoted = icmp_of(made)
    assert told == six and socket.inet_aton(CLIENTS[0]) not in made
    source, to = ends(quoted)
    assert source == (SERVER6, 53) and ends(bare.inbound(udp(source, to)))[1] == CLIENT


EDITS = st.lists(st.tuples(st.integers(14, 120), st.integers(0, 255)), max_size=4)


def mangled(data, edits, size):
    data = bytearray(data.ljust(size, b"\0")[: size or None])
    for at, value in edits:
        data[14 + (at - 14) % (len(data) - 14)] = value
    return bytes(data)


def test_no_malformed_packet_leaves_with_its_address():
    seeds = [QUESTION, patched(QUESTION, 40, b"\0\0")]
    seeds += [error(CLIENTS[0], SERVER4, 3, 3, 0, udp(SERVER, CLIENT))]

    @settings(max_examples=1000)
    @given(st.sampled_from(seeds), EDITS, st.just(0) | st.integers(34, 200), st.booleans())
    def holds(seed, edits, size, mend):
        data = mangled(seed, edits, size)
        if mend:
            data = patched(data, 24, b"\0\0")
            data = patched(data, 24, struct.pack("!H", dpkt.in_cksum(data[14:34])))
        bare.rotate()
        before, made = counted(bare), bare.outbound(data)
        if any(ip_address(data[30:34]) in network for network in bare.config.near):
            assert made == data
            return
        assert counted(bare) != before
        if made and made[12] == 0x86:
            assert ip_address(made[22:38]) in ip_network(PREFIX) and data[26:30] not in made[:62]
        elif made:
            assert made[23] == 1 and made[30:34] == data[26:30]  # an error, on its way back

    with Bare(STRICT) as bare:
        holds()
        assert {"hidden", "malformed", "fragments", "errors_out"} <= {*counted(bare)}


def test_no_malformed_reply_reaches_another_host(bare):
    @settings(max_examples=1000)
    @given(st.booleans(), EDITS, st.just(0) | st.integers(62, 200))
    def holds(is_error, edits, size):
        bare.rotate()
        out = bare.outbound(QUESTION)
        seed = error(SERVER6, ends(out)[0][0], 1, 4, 0, out) if is_error else reply(out)
        data = mangled(seed, edits, size)
        before, made = counted(bare), bare.inbound(data)
        if ip_address(data[38:54]) not in ip_network(PREFIX):
            assert made == data
            return
        assert counted(bare) != before
        if made and made != data:
            assert made[30:34] == socket.inet_aton(CLIENTS[0]) and dpkt.in_cksum(made[14:34]) == 0

    holds()
    assert {"restored", "malformed", "forged", "errors_in"} <= {*counted(bare)}
