"""What visitors paste, what operators write, and what comes off the wire."""

import random
import re
import ssl
from contextlib import suppress

import pytest

from pacer.base.errors import InputError
from pacer.lab.checkout import REPOSITORY
from pacer.lab.tunnel import make_key
from pacer.pseudonyms import config, haproxy, hello, names, sites, zone

PAGE = (REPOSITORY / "Documentation/pseudonyms.md").read_text()
STORE, GATE, AGENT = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def load(tmp_path):
    for name in ("gate", "clinic", "library"):
        make_key(tmp_path / f"{name}.key")

    def read(role, text):
        (tmp_path / "a.toml").write_text(text, newline="")
        return getattr(config, f"load_{role}")(tmp_path / "a.toml")

    return read


@pytest.mark.parametrize(
    ("pasted", "host", "path"),
    [
        (" Example.ORG. ", "example.org", "/"),
        ("HTTPS://me:pw@www.example.org:8443/a b?c=d#e", "www.example.org", "/a"),
        ("<https://example.org/a?b=c>", "example.org", "/a?b=c"),
        ("Have a look at https://example.org/a.", "example.org", "/a"),
        ("[a link](https://example.org/a)", "example.org", "/a"),
        ("“example.org”", "example.org", "/"),
        ("\ufeffexam\u200bple.org\r\n", "example.org", "/"),
        ("http:\\\\example.org\\a", "example.org", "/a"),
        ("example.org/?next=https://example.net", "example.org", "/?next=https://example.net"),
        ("Bücher.example/ä'", "xn--bcher-kva.example", "/%C3%A4"),
        ("ｅｘａｍｐｌｅ。org", "example.org", "/"),
    ],
)
def test_a_pasted_site(pasted, host, path):
    assert sites.parse_pasted(pasted) == (host, path)


def test_any_text_gives_a_plain_host_and_path_or_is_refused():
    rng, hosts = random.Random(1), 0
    pieces = ["a", "b.c", ".", "/", "https://", "xn--", *"\n\0 <>\"'\\%[]:@?#$;{ß\u202e😀"]
    for _ in range(5000):
        with suppress(ValueError):
            host, path = sites.parse_pasted("".join(rng.choices(pieces, k=rng.randrange(7))))
            assert re.fullmatch("[a-z0-9.-]+", host) and re.fullmatch(r"/[^\s<>\"'\\]*", path)
            hosts += bool(sites.display(host))
    assert hosts > 50


def test_a_name_gives_its_tenant_only_to_its_key_and_only_whole():
    key, rng = names.new_key(), random.Random(1)
    ring = names.Keyring([names.new_key(), key])
    for tenant in (0, 7, names.MAX_TENANT):
        label = names.new_label(key, tenant)
        assert names.label_of(f"{label.upper()}.pop.test", "pop.test") == label
        assert ring.tenant(label) == tenant
        assert names.Keyring([names.new_key()]).tenant(label) is None
        for at, letter in enumerate(label):
            other = rng.choice("abc".replace(letter, ""))
            assert ring.tenant(label[:at] + other + label[at + 1 :]) is None
    for name in (f"{label}.x.pop.test", f"{label}\n.pop.test", f"{label[1:]}.pop.test"):
        assert names.label_of(name, "pop.test") is None


def test_no_place_in_one_tenants_names_is_fixed():
    key = names.new_key()
    labels = [names.new_label(key, 1) for _ in range(500)]
    assert min(len(set(column)) for column in zip(*labels, strict=True)) > 25


def test_a_hello_that_is_cut_or_mangled():
    outgoing, rng = ssl.MemoryBIO(), random.Random(1)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing, False, "a.b")
    with suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    assert hello.server_name(whole := outgoing.read()) == "a.b"
    for size in range(len(whole)):
        with pytest.raises(hello.Short) as short:
            hello.server_name(whole[:size])
        assert size < short.value.needed <= len(whole)
    for _ in range(5000):
        data = bytearray(whole)
        for _ in range(3):
            data[rng.randrange(200)] = rng.randrange(256)
        try:
            assert hello.server_name(bytes(data)).encode() in data
        except hello.Short as short:
            assert len(data) < short.needed <= hello.MAX_BYTES + 5
        except ValueError:
            pass


def test_the_manuals_files_load_however_they_were_saved(load):
    for role, text in (("store", STORE), ("gate", GATE), ("agent", AGENT)):
        text = re.sub(r"(?m)^store_ca.*", "", text)
        assert load(role, "\ufeff" + text.replace("\n", "\r\n\r\n")) == load(role, text)
    made = re.sub(r"\d{10}", "SERIAL", zone.render(load("store", STORE)))
    assert made in re.sub(r"\d{10}", "SERIAL", PAGE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('domain = "pop.example"', "", "lacks domain"),
        ('"pop.example"', '"pop.example\\n* IN A 192.0.2.66"', ":1: domain .* not a host name"),
        ("gate_key", "gatekey", "did you mean gate_key"),
        ("gate.key", "none.key", "none.key"),
        ("domain", "format = 2\ndomain", "upgrade Pacer"),
        ("domain", 'url = "https://other.example"\ndomain', "add certificate"),
        ("tenant.2", "tenant.library", "needs a number"),
        ("tenant.2", "tenant.01", "another tenant's number"),
        ("library.key", "clinic.key", "also used elsewhere"),
        ('["library.example"]', '["clinic.example"]', "as another tenant does"),
        ('["library.example"]', '["a.example\'\\nbind :1"]', "not a host name"),
        ('trusts = ["clinic', 'trusts = ["none', "no tenant's name"),
        ("10.0.0.12:4600", "10.0.0.12:65530", "up to 65520"),
        ('["192.0.2.1"]', '["fe80::1%a\\nb"]', "has a scope"),
        ('gates = ["192.0.2.1"]', "", r"under \[dns\], add"),
        ("ns1.provider.example", "ns1.pop.example", "name servers outside"),
    ],
)
def test_a_mistake_in_the_stores_file_is_named(load, old, new, message):
    with pytest.raises(InputError, match=message):
        zone.render(load("store", STORE.replace(old, new, 1)))


def test_no_text_becomes_a_line_of_haproxys(load):
    text = re.sub(r"(?m)^store_ca.*", "", AGENT)
    with pytest.raises(InputError, match="embeds .* not a host name"):
        load("agent", text + "embeds = ['a.example\" if TRUE']")
    site = {"names": ["a.example'\n  bind :1"], "port": 443, "capability_key": "00"}
    with pytest.raises(ValueError, match="not a host name"):
        haproxy.render(load("agent", text), site, 3)
