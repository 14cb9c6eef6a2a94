"""The store over HTTPS on loopback, with each kind of database, and the demo."""

import base64
import re
import ssl
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import pkcs12

from pacer.lab.instance import PACER
from pacer.lab.postgres import postgres
from pacer.lab.servers import free_ports
from pacer.pseudonyms import feed
from pacer.pseudonyms.cloud import Cloud, Site
from pacer.service import certificates

SITES = [Site([name], "127.0.0.1:4600", "") for name in ("clinic.test", "bücher.test")]


def browser(ca, port, source="127.0.0.1", host="pop.test"):
    """A client with cookies, for the store at this port of loopback."""
    transport = httpx.HTTPTransport(
        verify=ssl.create_default_context(cafile=ca), local_address=source
    )
    hooks = {"request": [lambda request: request.extensions.update(sni_hostname=host)]}
    url = f"https://127.0.0.1:{port}"
    return httpx.Client(base_url=url, transport=transport, event_hooks=hooks, timeout=60)


def shown(reply):
    """What the page of a new name gives her."""
    assert reply.status_code == 200, reply.text
    file = base64.b64decode(re.search(r'pkcs12;base64,([^"]*)', reply.text)[1])
    password = re.search(r'id="password"[^>]*>([^<]*)', reply.text)[1]
    key, certificate, _ = pkcs12.load_key_and_certificates(file, password.encode())
    return SimpleNamespace(
        key=key,
        certificate=certificate,
        password=password,
        issue=certificate.subject.rfc4514_string()[3:],
        label=re.search(r'id="name">(\w+)', reply.text)[1],
        bookmark=re.search(r'id="bookmark" href="([^"]*)', reply.text)[1],
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    [port], folder = free_ports(1), tmp_path_factory.mktemp("store")
    address = "127.0.0.1", port
    with Cloud(folder, "pop.test", address, 443, SITES, registrations_per_hour=5) as cloud:
        cloud.instance = cloud.start_store()
        cloud.visit = lambda source: cloud.enter_context(browser(cloud.ca, port, source))
        yield cloud


def test_nothing_that_it_keeps_names_a_visitor_or_opens_her_name(store):
    alice = store.visit("127.77.66.55")
    name = shown(alice.post("/register", data={"site": "https://Bücher.test/"}))
    files = [*store.folder.glob("state/store.db*"), *store.folder.glob("*.log")]
    kept = b"".join(file.read_bytes() for file in files)
    assert name.label.encode() in kept
    private = name.key.private_numbers().private_value.to_bytes(32)
    texts = "127.77.66.55", "PRIVATE KEY", name.password, alice.cookies["__Host-visitor"]
    for secret in (private, bytes([127, 77, 66, 55]), *map(str.encode, texts)):
        assert secret not in kept
    assert "pkcs12" not in alice.get(f"/names/{name.label}").text


def test_registrations_are_limited_for_each_address(store):
    def register(source):
        return store.visit(source).post("/register", data={"site": "clinic.test"})

    replies = [register("127.0.0.2") for _ in range(6)]
    assert [reply.status_code for reply in replies] == [200] * 5 + [429]
    assert "Try again in" in replies[-1].text and register("127.0.0.3").status_code == 200


def test_only_she_renews_or_revokes(store):
    alice, other = store.visit("127.0.0.4"), store.visit("127.0.0.5")
    name = shown(alice.post("/register", data={"site": "clinic.test"}))
    path, form = f"/names/{name.label}", {"issue": name.issue}
    for action in ("renew", "revoke"):
        assert other.post(f"{path}/{action}", data=form).status_code == 404
        for header in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "https://a.pop.test"}):
            assert alice.post(f"{path}/{action}", data=form, headers=header).status_code == 403
    renewed = shown(alice.post(f"{path}/renew", data=form))
    assert renewed.bookmark == name.bookmark and renewed.issue != name.issue
    assert "pkcs12" not in alice.post(f"{path}/renew", data=form).text  # the page, reloaded

    typed = alice.cookies["__Host-visitor"].upper().replace("-", " ")
    assert other.post("/recover", data={"code": typed[::-1]}).status_code == 404
    assert other.post("/recover", data={"code": typed}).status_code == 303
    assert other.post(f"{path}/revoke").status_code == 303
    assert alice.get(path).status_code == 404


def test_what_she_types_stays_text(store):
    alice, typed = store.visit("127.0.0.6"), '"><script>alert(1)</script>'
    for reply, status in (
        (alice.post("/register", data={"site": typed}), 400),
        (alice.post("/register", data={"site": f"other.test/{typed}"}), 404),
        (alice.post("/register"), 400),
        (alice.post("/register", data={"site": "a" * 20_000}), 413),
        (alice.get("/", params={"site": typed}), 200),
        (alice.get(f"/link?clinic.test/{typed}"), 200),
        (alice.get("/names/%00<script>"), 404),
    ):
        assert reply.status_code == status and "<script" not in reply.text


def test_a_names_keys_go_only_to_its_tenant(store):
    label, settings = store.register("clinic.test").pseudonym.label, store.registry.settings

    def ask(key, path=f"/v1/agent/names/{label}"):
        headers = {"Authorization": f"Bearer {feed.token(key)}"}
        return store.visit("127.0.0.7").get(path, headers=headers)

    assert "PRIVATE KEY" in ask(settings.tenants[1].key).json()["server"]
    assert ask(settings.tenants[2].key).json() == {}
    assert ask(settings.gate_key).status_code == 401
    assert ask(settings.tenants[1].key, "/v1/gate").status_code == 401


@pytest.mark.parametrize(
    ("host", "usage", "purpose", "verdict"),
    [
        ("a.pop.test", certificates.SERVER, "sslserver", "OK"),
        ("bank.example", certificates.SERVER, "sslserver", "permitted subtree violation"),
        ("192.0.2.1", certificates.SERVER, "sslserver", "excluded subtree violation"),
        ("a.pop.test", certificates.CLIENT, "sslclient", "purpose"),
    ],
)
def test_the_ca_vouches_only_for_servers_in_its_domain(store, host, usage, purpose, verdict):
    made = certificates.issue(store.registry.authority.pair, [host], usage=usage).certificate
    verify = ["openssl", "verify", "-CAfile", store.ca, "-purpose", purpose]
    done = subprocess.run(verify, input=certificates.pem(made), capture_output=True, text=True)
    assert verdict in done.stdout + done.stderr


def test_two_stores_share_postgresql(tmp_path):
    with ExitStack() as stack:
        url, ports = stack.enter_context(postgres()), free_ports(2)
        for port in ports:
            (folder := tmp_path / str(port)).mkdir()
            shared = {"database": url, "state": str(tmp_path / "state")}
            cloud = Cloud(folder, "pop.test", ("127.0.0.1", port), 443, SITES, **shared)
            stack.enter_context(cloud).start_store()
        ca = tmp_path / "state/authority/ca.pem"
        one, other = (stack.enter_context(browser(ca, port)) for port in ports)
        name = shown(one.post("/register", data={"site": "clinic.test"}))
        other.cookies = one.cookies
        renewed = shown(other.post(f"/names/{name.label}/renew", data={"issue": name.issue}))
        assert renewed.bookmark == name.bookmark
        assert one.post(f"/names/{name.label}/revoke").status_code == 303
        assert cloud.registry.changes(0, None) == {name.label: ""}
        assert cloud.registry.rotate() == 2


def test_the_demo_serves_a_visitor_until_it_is_stopped(tmp_path):
    with subprocess.Popen([*PACER, "demo", "pseudonyms"], stdout=subprocess.PIPE) as demo:
        try:
            said = ""
            while "Ctrl-C" not in said:
                assert (line := demo.stdout.readline()), said
                said += line.decode()
            ca, port = re.search(r"\S+ca.pem", said)[0], re.search(r"localhost:(\d+)", said)[1]
            with browser(ca, port, host="pop.localhost") as alice:
                name = shown(alice.post("/register", data={"site": "library.example"}))
            pem = certificates.pem(name.certificate) + certificates.key_pem(name.key)
            (tmp_path / "her.pem").write_text(pem)
            curl = ["curl", "-qsS", "--noproxy", "*", "--connect-to", "::127.0.0.1:"]
            curl += ["--cacert", ca, "--cert", tmp_path / "her.pem", "--cookie", ""]
            front = name.bookmark.partition(".pacer/")[0]
            assert b"<h1>Town Library" in subprocess.check_output([*curl, name.bookmark, front])
        finally:
            demo.terminate()
    assert demo.returncode == 0
