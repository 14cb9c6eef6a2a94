"""What the authority and the centre refuse, and that each refusal names its check."""

import random
import ssl
import time
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from prometheus_client import CollectorRegistry
from tpm2_pytss import TPM2B_PUBLIC, TPMA_OBJECT

from pacer.base.errors import InputError
from pacer.keycentre import admin, attestation, authority, centre, lab
from pacer.keycentre.messages import (
    MAX_REQUEST,
    Admission,
    Application,
    Challenge,
    Credential,
    News,
    Receipt,
    Revocations,
    Signed,
    Watch,
)
from pacer.keycentre.node import agent
from pacer.keycentre.node.tpm import Tpm, TpmError
from pacer.keycentre.records import STRANGERS_AT_ONCE
from pacer.service import certificates
from pacer.service.web import Refusal
from support.keys import extend, log


@pytest.fixture(scope="module")
def fleet(lasting_world):
    world = lasting_world
    home = world.home(lines="rate = 1000").start()
    first, second = world.member(home, 0), world.member(home, 1)
    assert first.present() == "grant"
    admin.record(home.records, "v1", "edge0", None)
    world.lease(home, "www", certificates.new_key())
    return SimpleNamespace(world=world, home=home, first=first, second=second)


def refused(check):
    return pytest.raises(Refusal, match=rf"\(check: {check}\)")


def test_a_replayed_quote(fleet):
    older, newer = fleet.first.evidence(), fleet.first.evidence()
    assert [fleet.first.present(each) for each in (newer, newer, older)] == [None, "nonce", "nonce"]
    fresh = fleet.first.evidence()
    assert fleet.first.present(fresh.model_copy(update={"quote": newer.quote})) == "binding"
    assert log(fleet.home, "refusal")[-1] == {
        "credential": fleet.first.id,
        "group": "edge",
        "check": "binding",
    }


def test_a_stale_nonce(fleet, monkeypatch):
    records, evidence = fleet.home.records, fleet.first.evidence()
    later = centre.Centre(records, admin.card(records).key, CollectorRegistry())
    then = time.time() + centre.NONCE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: then)
    with refused("nonce"):
        later.lease(evidence)


def test_another_nodes_quote_or_nonce(fleet):
    ours, theirs = fleet.first.evidence(), fleet.second.evidence()
    assert fleet.first.present(ours.model_copy(update={"quote": theirs.quote})) == "quote"
    assert fleet.first.present(theirs.model_copy(update={"credential": ours.credential})) == "nonce"
    assert fleet.first.present(ours.model_copy(update={"quote": ours.certification})) == "quote"


def test_a_swapped_delivery_key(fleet):
    member, foreign = fleet.first, fleet.second.keys.delivery
    assert (
        member.present(member.evidence().model_copy(update={"delivery_key": foreign})) == "binding"
    )
    # The node's root can quote over any key. But the TPM certifies only those that it holds.
    quoted = member.evidence(member.keys.model_copy(update={"delivery": foreign}))
    assert member.present(quoted) == "delivery-key"


def test_a_delivery_key_that_could_rewrap(fleet, monkeypatch):
    loose = attestation.delivery_template()
    loose.publicArea.objectAttributes |= TPMA_OBJECT.USERWITHAUTH
    monkeypatch.setattr(attestation, "delivery_template", lambda: loose)
    made = fleet.first.tpm.derive(bytes(32))
    keys = fleet.first.keys.model_copy(update=made.model_dump(exclude={"ak", "ak_context"}))
    assert fleet.first.present(fleet.first.evidence(keys)) == "delivery-key"


def test_a_lease_for_no_session(fleet):
    assert fleet.first.present(fleet.first.evidence().model_copy(update={"session": b""})) == "form"


def test_an_unknown_ek(fleet):
    world = fleet.world
    host = world.host(2, lab.Factory(world.folder / "unknown").make(world.folder / "chip"))
    with refused("ek"):
        agent.join(
            host.configure(admin.invite(fleet.home.records, "odd", "edge", None)), Tpm(host.tcti)
        )
    assert log(fleet.home, "refusal")[-1] == {"node": "odd", "check": "ek"}


def test_an_invitation_is_for_one_tpm(fleet):
    with refused("ek"):
        agent.join(fleet.first.node, fleet.second.tpm)
    for name, ek in (("pinned", "0" * 64), ("twice", None)):
        node = fleet.second.host.configure(admin.invite(fleet.home.records, name, "edge", ek))
        with refused("ek"):
            agent.join(node, fleet.second.tpm)


def test_a_chain_up_to_the_makers_root(fleet, world):
    factory = world.chips.factory
    home = lab.Home(world.stack, world.folder / "rooted", [factory.root])
    invitation = admin.invite(home.records, "edge0", "edge", fleet.first.tpm.ek_fingerprint())
    chain = [fleet.first.tpm.ek_certificate()]
    application = Application(
        invitation=invitation.split('"')[1], ek_chain=chain, ak=fleet.first.keys.ak
    )
    with refused("ek"):
        authority.Authority(home.records).join(application)
    application.ek_chain.append(ssl.PEM_cert_to_DER_cert(factory.issuer.read_text()))
    assert authority.Authority(home.records).join(application)


def test_a_makers_certificate_that_is_not_for_an_ek(fleet, world):
    maker = certificates.new_authority("Maker")
    (world.folder / "maker.pem").write_text(certificates.pem(maker.certificate))
    records = lab.Home(world.stack, world.folder / "home", [world.folder / "maker.pem"]).records
    invitation = admin.invite(records, "edge0", "edge", None).split('"')[1]

    def join(*pairs):
        chain = [ssl.PEM_cert_to_DER_cert(certificates.pem(each.certificate)) for each in pairs]
        application = Application(invitation=invitation, ek_chain=chain, ak=fleet.first.keys.ak)
        return authority.Authority(records).join(application)

    server = certificates.issue(maker, ["www.maker.test"])
    ek = certificates.issue(maker, ["ek"], usage=authority.EK_USAGE)
    for chain in ([server], [certificates.issue(ek, ["child"], usage=authority.EK_USAGE), ek]):
        with refused("ek"):
            join(*chain)
    assert join(ek)


def test_strangers_cannot_fill_the_log(world):
    home, stranger = world.home(), Signed(body=b"", signature=b"")
    ours = centre.Centre(home.records, admin.card(home.records).key, CollectorRegistry())
    for _ in range(500):
        with refused("credential"):
            ours.challenge(stranger)
    assert STRANGERS_AT_ONCE <= len(log(home, "refusal")) < STRANGERS_AT_ONCE + 10


def test_only_the_ek_s_own_tpm_gets_the_credential(fleet):
    first, second = fleet.first, fleet.second
    chain = [first.tpm.ek_certificate()]
    application = Application(invitation=first.node.invitation, ek_chain=chain, ak=second.keys.ak)
    admission = first.centre.call("join", application, Admission)
    for member in (first, second):
        with pytest.raises(TpmError):
            member.tpm.activate(member.keys, admission)

    loose, _ = TPM2B_PUBLIC.unmarshal(first.keys.ak)
    loose.publicArea.objectAttributes &= ~TPMA_OBJECT.RESTRICTED
    with refused("ak"):
        first.centre.call("join", application.model_copy(update={"ak": loose.marshal()}), Admission)


def test_every_route_needs_authority(fleet):
    member, stranger = fleet.first, Ed25519PrivateKey.generate()
    forged = Signed.by(stranger, Credential.model_validate_json(member.credential.body))
    receipt = Receipt(credential=member.id, group="edge", pcrs={}, holdings=bytes(32), expires=2e9)
    ours = fleet.home.records.master.statements
    expired = Credential(id=member.id, group="edge", ak=member.keys.ak, expires=1)
    for route, message, check in [
        ("join", Application(invitation="?", ek_chain=[b""], ak=b""), "invitation"),
        ("challenge", forged, "credential"),
        ("challenge", Signed.by(ours, expired), "credential"),
        ("lease", member.evidence().model_copy(update={"credential": forged}), "credential"),
        ("watch", Watch(receipt=Signed.by(stranger, receipt), seconds=0), "receipt"),
        ("watch", Watch(receipt=member.credential, seconds=0), "receipt"),
        (
            "revocations",
            Signed.by(stranger, Revocations(summary=bytes(32), credentials=[])),
            "revocations",
        ),
    ]:
        with refused(check):
            member.centre.call(route, message, News)


def test_damaged_evidence_is_refused_cleanly(fleet):
    chance, evidence = random.Random(1), fleet.second.evidence()

    def damaged(data):
        at = chance.randrange(len(data))
        return data[:at] + chance.choice([b"", bytes([data[at] ^ 0xFF]) + data[at + 1 :]])

    for _ in range(20):
        for name in ("quote", "certification"):
            part, field = getattr(evidence, name), chance.choice(["statement", "signature"])
            part = part.model_copy(update={field: damaged(getattr(part, field))})
            assert fleet.second.present(evidence.model_copy(update={name: part}))
    for _ in range(200):
        with pytest.raises(Refusal):
            attestation.admission(None, damaged(fleet.second.keys.ak), b"")


def test_limits(fleet):
    card = fleet.first.node.centre
    trust = ssl.create_default_context(cadata=certificates.pem(card.certificate))
    with httpx.Client(base_url=f"https://{card.address}/v1", verify=trust, trust_env=False) as http:
        for route in ("join", "challenge", "lease", "watch", "revocations"):
            assert http.post(route, content=bytes(MAX_REQUEST + 1)).json()["check"] == "size"
            assert http.post(route, json=[]).json()["check"] == "form"
    flooder = agent.join(fleet.first.node, fleet.first.tpm).credential
    with refused("rate"):
        for _ in range(2000):
            fleet.first.centre.call("challenge", flooder, Challenge)
    assert fleet.first.present() is None


def test_a_changed_pcr_and_an_upgrade(world):
    home = world.home().start()
    world.fresh_policy(home)
    world.lease(home, "www", certificates.new_key())
    old, new = world.member(home, 0), world.member(home, 1)
    good = new.evidence()
    extend(new.host, 4)
    with pytest.raises(Refusal, match="the nearest policy, v1, differs in PCR 4 "):
        new.centre.call("lease", new.evidence(), News)
    assert new.present(new.evidence().model_copy(update={"pcrs": good.pcrs})) == "quote"

    admin.record(home.records, "v2", "edge1", like="v1")
    assert (old.present(), new.present()) == (None, None)
    admin.revoke(home.records, "policy", "v1")
    assert (old.present(), new.present()) == ("measurements", None)
    admin.revoke(home.records, "node", "edge0")
    with pytest.raises(InputError, match="has been revoked"):
        admin.record(home.records, "v3", "edge0", None)
