"""The TPM itself holds the node's root to the policy. No agent runs here."""

from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry
from tpm2_pytss import ESYS_TR, TPM2_ALG, TPM2_CC, TPM2B_PUBLIC, TPMA_OBJECT, TPMT_SYM_DEF_OBJECT

from pacer.keycentre import admin, attestation, centre, lab
from pacer.keycentre.messages import Lease
from pacer.keycentre.node.tpm import TpmError
from pacer.service import certificates
from support.keys import extend, spellings


def leased(world, lines=""):
    home = world.home(lines=lines).start()
    world.fresh_policy(home)
    key = certificates.new_key()
    world.lease(home, "www", key, "tpm")
    member = world.member(home, 0)
    tpm = member.tpm

    def renew():
        with tpm.lease_session() as (session, nonce):
            it.lease = member.centre.call("lease", member.evidence(session=nonce), Lease)
            [it.item] = it.lease.items
            it.ticket = tpm.ticket(session, nonce, it.lease.signer, it.lease.seconds, it.item)

    def signs():
        try:
            return bool(tpm.sign(it.item, it.context, it.ticket, "ecdsa", bytes(32)))
        except TpmError as error:
            it.error = str(error)

    it = SimpleNamespace(home=home, key=key, member=member, tpm=tpm, renew=renew, signs=signs)
    renew()
    it.context = tpm.receive(member.keys, it.item.parcel)
    return it


def test_an_expired_lease(world):
    it = leased(world, 'lease = "5s"')
    lab.until(lambda: not it.signs(), "the TPM to refuse")
    assert "expired" in it.error
    with it.tpm.lease_session() as (session, nonce), pytest.raises(TpmError, match="signature"):
        it.tpm.ticket(session, nonce, it.lease.signer, it.lease.seconds, it.item)
    lab.until(lambda: it.renew() or it.signs(), "a new lease")


def test_a_longer_lease_and_a_changed_pcr(world):
    it = leased(world)
    assert it.signs()
    with it.tpm.lease_session() as (session, nonce):
        lease = it.member.centre.call("lease", it.member.evidence(session=nonce), Lease)
        with pytest.raises(TpmError, match="signature"):
            it.tpm.ticket(session, nonce, lease.signer, lease.seconds + 1, lease.items[0])
    extend(it.member.host, 7)
    assert not it.signs()
    assert "policy" in it.error


def rewrapped(tpm, keys, parcel, authorise):
    """The parcel's secret part, with no wrapper."""
    public, _ = TPM2B_PUBLIC.unmarshal(parcel.public)
    with tpm._turn("rewrap") as stack:
        parent = tpm._load(stack, keys.delivery_context)
        arguments = parent, ESYS_TR.RH_NULL, parcel.duplicate, public.get_name(), parcel.seed
        plain, _ = tpm._esys.rewrap(*arguments, session1=authorise(stack))
        return bytes(plain)


def test_the_key_does_not_come_out(world, monkeypatch):
    it = leased(world)
    tpm, keys = it.tpm, it.member.keys
    for authorise in (lambda _: ESYS_TR.PASSWORD, lambda stack: tpm._may(stack, TPM2_CC.Import)):
        with pytest.raises(TpmError, match="authValue or authPolicy|commandCode"):
            rewrapped(tpm, keys, it.item.parcel, authorise)
    with pytest.raises(TpmError, match="policy check"), tpm._turn("duplicate") as stack:
        key, session = tpm._load(stack, it.context), tpm._kept(stack, tpm._session())
        tpm._authorised(session, it.item, it.ticket)
        plain = TPMT_SYM_DEF_OBJECT(algorithm=TPM2_ALG.NULL)
        tpm._esys.duplicate(key, ESYS_TR.RH_NULL, b"", plain, session1=session)

    # Planted: under an ordinary storage key, the same steps give the key away.
    ordinary = attestation.delivery_template()
    ordinary.publicArea.objectAttributes |= TPMA_OBJECT.USERWITHAUTH
    monkeypatch.setattr(attestation, "delivery_template", lambda: ordinary)
    made = tpm.derive(bytes(32))
    keys = keys.model_copy(update=made.model_dump(exclude={"ak", "ak_context"}))
    careless = centre.Centre(it.home.records, admin.card(it.home.records).key, CollectorRegistry())
    [item] = careless.lease(it.member.evidence(keys)).items
    plain = rewrapped(tpm, keys, item.parcel, lambda _: ESYS_TR.PASSWORD)
    assert any(piece in plain for piece in spellings(it.key))
