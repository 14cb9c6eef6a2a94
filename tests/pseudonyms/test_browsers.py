"""Stock Chromium and Firefox, with Knot for DNS. PACER_SCREENSHOTS names a folder for pictures."""

import json
import os
import shlex
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import dpkt
import pytest
from playwright.sync_api import Error, sync_playwright

from pacer.lab.instance import PACER
from pacer.pseudonyms import hello

KNOT = """
server:
    listen: 192.0.2.2@53
    rundir: {0}
    udp-workers: 1
    tcp-workers: 1
database:
    storage: {0}
zone:
  - domain: pop.test
    file: {0}/zone
"""


def dig(world, name):
    words = ["kdig", "@192.0.2.2", "+noall", "+answer", "+authority", "+timeout=1", name]
    done = subprocess.run([*world.hosts.visitor.prefix, *words], capture_output=True, text=True)
    return done.stdout.split()


@pytest.fixture(scope="module")
def inside(world, tmp_path_factory):
    """What runs a command on the visitor's host, where Knot answers for the pseudonym domain."""
    folder = tmp_path_factory.mktemp("dns")
    zone = subprocess.check_output([*PACER, "pseudonyms", "zone", world.cloud.config])
    (folder / "zone").write_bytes(zone)
    (folder / "knot.conf").write_text(KNOT.format(folder))
    (folder / "resolv.conf").write_text("nameserver 192.0.2.2\n")
    knot = [*world.hosts.gates[0].prefix, "/usr/sbin/knotd", "-c", folder / "knot.conf"]
    with subprocess.Popen(knot) as server:
        try:
            world.until(lambda: "192.0.2.10" in dig(world, "pop.test"))
            mount = f'mount --bind {folder}/resolv.conf /etc/resolv.conf && exec "$@"'
            yield [*world.hosts.visitor.prefix, "unshare", "--mount", "sh", "-c", mount, "-"]
        finally:
            server.terminate()


def test_dns_answers_alike_for_every_name(world, inside, alice):
    carol = world.cloud.register("library.test")
    for name in (alice.name, carol.name, f"{'a' * 48}.pop.test", "clinic.pop.test"):
        assert dig(world, name) == [f"{name}.", "300", "IN", "A", "192.0.2.2"]


def trust(database, ca):
    database.mkdir(parents=True)
    subprocess.run(["certutil", "-N", "--empty-password", "-d", f"sql:{database}"], check=True)
    add = ["certutil", "-A", "-d", f"sql:{database}", "-n", "store", "-t", "C,,", "-i", ca]
    subprocess.run(add, check=True)


def install(database, file, password):
    add = ["pk12util", "-d", f"sql:{database}", "-i", file, "-W", password]
    subprocess.run(add, check=True, capture_output=True)


@contextmanager
def chromium(world, inside, home):
    trust(home / ".pki/nssdb", world.cloud.ca)
    # With no window, nobody could answer "which certificate?".
    choose = {
        "auto_select_certificate": {"https://[*.]pop.test:443,*": {"setting": {"filters": [{}]}}}
    }
    (home / "profile/Default").mkdir(parents=True)
    preferences = {"profile": {"content_settings": {"exceptions": choose}}}
    (home / "profile/Default/Preferences").write_text(json.dumps(preferences))
    (program := home / "chromium").write_text(f'#!/bin/sh\nexec {shlex.join(inside)} chromium "$@"')
    program.chmod(0o755)
    with sync_playwright() as playwright:
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        with playwright.chromium.launch_persistent_context(
            home / "profile", executable_path=program, env=environment
        ) as browser:
            browser.set_default_timeout(90_000)
            yield browser.pages[0]


def look(page, name):
    """The page fits a phone, and loads nothing from elsewhere."""
    for width, height, scheme in ((360, 740, "dark"), (1280, 800, "light")):
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("PACER_SCREENSHOTS"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
    loaded = page.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded == ["https://pop.test/style.css"]


def save_certificate(page, home):
    with page.expect_download() as download:
        page.click("#file")
    install(home / ".pki/nssdb", download.value.path(), page.inner_text("#password"))
    return page.inner_text("#name"), page.get_attribute("#bookmark", "href")


def register(page, home, typed):
    """By keyboard alone."""
    page.goto("https://pop.test/")
    page.focus("#site")
    page.keyboard.type(typed)
    page.keyboard.press("Enter")
    return save_certificate(page, home)


def exposed(packets):
    """Which of the tenants' names and addresses a capture holds."""
    secrets = b"clinic", b"library", b"10.0.0."
    found = {secret for secret in secrets for packet in packets if secret in bytes(packet).lower()}
    # Four bytes occur in ciphertext by chance, so look for addresses where they would be.
    ips = {ip for packet in packets for ip in (packet.src, packet.dst)}
    for packet in packets:
        if isinstance(packet.data, dpkt.udp.UDP) and packet.data.sport == 53:
            ips |= {each.rdata for each in dpkt.dns.DNS(packet.data.data).an}
    return found | {socket.inet_ntoa(ip) for ip in ips if ip[0] == 10}


def hellos(packets):
    """For each name in a ClientHello, what is clear in the answers to it."""
    streams = {}
    for packet in packets:
        if isinstance(tcp := packet.data, dpkt.tcp.TCP) and tcp.data:
            streams.setdefault((tcp.sport, tcp.dport), {})[tcp.seq] = tcp.data, packet.ttl
    found = {}
    for (port, to), segments in streams.items():
        if to == 443 and (443, port) in streams:
            name = hello.server_name(b"".join(data for data, _ in segments.values()))
            first, ttl = next(iter(streams[443, port].values()))
            if first[0] == 22:  # the cipher suite, and the extensions up to the key share
                found.setdefault(name, set()).add((ttl, first[:11], first[76:95], first[127:138]))
    return found


def test_chromium(world, inside, tmp_path):
    with chromium(world, inside, tmp_path) as page:
        with world.capture() as packets:
            page.goto("https://pop.test/")
            look(page, "home")
            page.fill("#site", "<b>elsewhere.test")
            page.keyboard.press("Enter")
            assert "doesn't look like" in page.inner_text("[role=alert]")
            look(page, "wrong")
            clinic, clinic_bookmark = register(page, tmp_path, " HTTPS://www.Clinic.test/a?b ")
            look(page, "name")
            library, library_bookmark = register(page, tmp_path, "library.test")

            # An unchanged site: a stylesheet, a redirect to its own name, a cookie, and a form.
            seen = world.requests["clinic.test"]
            seen.clear()
            page.goto(clinic_bookmark)
            page.click("#next")
            page.wait_for_url(f"https://{clinic}/second")
            page.click("#post")
            page.wait_for_url(f"https://{clinic}/posted")
            assert {"/style.css", "/script-ran"} <= {each.path for each in seen}
            [posted] = [each.headers for each in seen if each.path == "/posted"]
            assert "session=1" in posted["Cookie"] and posted["Origin"] == "https://clinic.test"

            world.requests["library.test"].clear()
            page.click("#out")
            page.wait_for_url(f"https://{library}/second")
            assert page.inner_text("h1") == "library.test"
            assert world.requests["library.test"][0].path == "/moved?via=linker"
            assert not any(clinic in str(each.headers) for each in world.requests["library.test"])

            # The clinic does not trust the library's links.
            page.click("#out")
            page.wait_for_selector("#openly")
            assert clinic not in page.content()
            look(page, "link")

        assert exposed(packets) == set()
        answers = hellos(packets)
        assert answers[clinic] == answers[library] and len(answers[clinic]) == 1
        assert any(p.p == 17 and clinic[:48].encode() in bytes(p) for p in packets)  # DNS

        # The same search finds a visit that is made openly.
        with world.capture() as packets, pytest.raises(Error, match="NAME_NOT_RESOLVED"):
            page.goto("https://clinic.test/")
        assert exposed(packets) == {b"clinic"}

        # Another tenant's page, which is the same site to a browser, probes her name.
        probe = page.context.new_page()
        probe.route("**/probe", lambda route: route.fulfill(content_type="text/html", body="<p>"))
        probe.goto(f"https://{library}/probe")
        probe.unroute("**/probe")
        script = """url => new Promise(done => document.head.append(Object.assign(
            document.createElement("link"),
            {rel: "stylesheet", href: url, onload: () => done(1), onerror: () => done(0)})))"""
        seen.clear()
        assert probe.evaluate(script, f"https://{library}/style.css")
        assert not probe.evaluate(script, f"https://{clinic}/style.css")
        probe.evaluate(f"location = 'https://{clinic}/second'")
        probe.wait_for_selector("h1:text('Use your bookmark')")
        assert not seen
        probe.close()

        # Her pseudonym for the store knows her, and revokes.
        page = page.context.new_page()
        page.goto("https://pop.test/")
        page.click("text=Your recovery code")
        look(page, "list")
        page.click("text=Hide your visits to this page too")
        page.click("text=Get an address for this page")
        store, store_bookmark = save_certificate(page, tmp_path)
        page.goto(store_bookmark)
        page.click("[aria-label='Revoke the address for clinic.test']")
        before = world.figure(world.gate, "revoked")
        page.click("#revoke")
        assert "revoked" in page.inner_text("[role=status]") and store in page.url
        world.until(lambda: world.figure(world.gate, "revoked") > before)

        def is_refused():
            try:
                page.goto(f"https://{clinic}/")
            except Error as error:
                return "ERR_SSL_UNRECOGNIZED_NAME_ALERT" in error.message
            return False

        world.until(is_refused)


def test_firefox(world, inside, tmp_path):
    profile, registry = tmp_path / "profile", world.cloud.registry
    trust(profile, world.cloud.ca)
    for site in ("library.test", "clinic.test"):
        pseudonym, bundle = registry.register("firefox", registry.settings.sites[site])
        (tmp_path / "file.p12").write_bytes(bundle.pkcs12)
        install(profile, tmp_path / "file.p12", bundle.password)
    choose = 'user_pref("security.default_personal_cert", "Select Automatically");'
    (profile / "user.js").write_text(choose)
    seen = world.requests["clinic.test"]
    seen.clear()
    words = ["--headless", "--profile", profile, registry.bookmark(pseudonym, "/moved")]
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    with (
        world.capture() as packets,
        subprocess.Popen([*inside, "firefox-esr", *words], env=environment) as firefox,
    ):
        try:
            world.until(lambda: {"/second", "/style.css", "/script-ran"} <= {r.path for r in seen})
        finally:
            firefox.terminate()
    assert "Firefox" in seen[-1].headers["User-Agent"] and "session=1" in seen[-1].headers["Cookie"]
    assert exposed(packets) == set()
