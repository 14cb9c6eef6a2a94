"""One real centre, and simulated nodes whose quotes are signed in software.

Each node opens its own TLS connection, renews, and then watches for news, as an agent does.
"""

import asyncio
import resource
import secrets
import ssl
import time
from pathlib import Path

import uvloop
from tpm2_pytss import TPM2_GENERATED, TPM2_ST, TPMS_ATTEST

from pacer.keycentre import admin, attestation, lab
from pacer.keycentre.messages import Attested, Challenge, Credential, Evidence, Lease, Signed, Watch
from pacer.keycentre.node.agent import WATCH_SECONDS
from pacer.keycentre.records import policies
from pacer.keycentre.rules import to_json
from pacer.service import certificates

from .edge import cpu_seconds

AT_ONCE = 32


class Imitation:
    """All nodes share its keys. The centre keeps nothing about keys, so that saves it no work."""

    def __init__(self, pcrs):
        self._key, self.pcrs = certificates.new_key(), dict.fromkeys(pcrs, bytes(32))
        self.ak = attestation.with_point(
            attestation.ak_template(), self._key.public_key()
        ).marshal()
        point = certificates.new_key().public_key()
        delivery = attestation.with_point(attestation.delivery_template(), point)
        self._delivery = delivery.marshal()
        proof = TPMS_ATTEST(magic=TPM2_GENERATED.VALUE, type=TPM2_ST.ATTEST_CERTIFY)
        proof.attested.certify.name = bytes(delivery.get_name())
        self._certification = self._signed(proof)
        self._quote = TPMS_ATTEST(magic=TPM2_GENERATED.VALUE, type=TPM2_ST.ATTEST_QUOTE)
        self._quote.attested.quote.pcrSelect = attestation.selection(pcrs)
        self._quote.attested.quote.pcrDigest = attestation.pcr_digest(self.pcrs)

    def _signed(self, statement):
        data = statement.marshal()
        return Attested(statement=data, signature=attestation.signature(self._key, data))

    def evidence(self, credential, nonce, held):
        session = secrets.token_bytes(32)
        self._quote.extraData = attestation.binding(nonce, self._delivery, session)
        return Evidence(
            credential=credential,
            nonce=nonce,
            pcrs=self.pcrs,
            delivery_key=self._delivery,
            session=session,
            quote=self._signed(self._quote),
            certification=self._certification,
            held=held,
        )


async def post(reader, writer, route, message):
    """Whether it succeeded, and the body. An HTTP library would cost more than the centre does."""
    body = message.model_dump_json()
    head = f"POST /v1/{route} HTTP/1.1\r\nHost: centre\r\nContent-Type: application/json"
    writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    reply = await reader.readuntil(b"\r\n\r\n")
    length = int(reply.split(b"content-length: ")[1].split()[0])
    return reply.split()[1] == b"200", await reader.readexactly(length)


async def simulate(home, tpm, count):
    master, pid = home.records.master, home.daemon.process.pid
    trust = ssl.create_default_context(cadata=certificates.pem(master.ca.certificate))
    turns, held = asyncio.Semaphore(AT_ONCE), []

    async def renew(number):
        member = Credential(id=f"{number:032x}", group="edge", ak=tpm.ak, expires=2**40)
        credential = Signed.by(master.statements, member)
        async with turns:
            stream = await asyncio.open_connection("127.0.0.1", home.port, ssl=trust)
            challenge = Challenge.model_validate_json(
                (await post(*stream, "challenge", credential))[1]
            )
            evidence = tpm.evidence(credential, challenge.nonce, held)
            lease = Lease.model_validate_json((await post(*stream, "lease", evidence))[1])
        held[:] = [item.tag for item in lease.items]
        return asyncio.create_task(watch(stream, lease.receipt))

    async def watch(stream, receipt):
        while (
            reply := await post(*stream, "watch", Watch(receipt=receipt, seconds=WATCH_SECONDS))
        )[0]:
            pass
        return reply[1], stream  # closing it now would delay the others' news

    async def revocation(kind, name, watches):
        began = time.monotonic()
        await asyncio.to_thread(admin.revoke, home.records, kind, name)
        assert all(b"has been revoked" in reply for reply, _ in await asyncio.gather(*watches))
        return time.monotonic() - began

    first = await renew(count)
    began, spent = time.monotonic(), cpu_seconds([pid])
    watches = await asyncio.gather(*map(renew, range(count)))
    seconds, spent = time.monotonic() - began, cpu_seconds([pid]) - spent
    resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
    lease = home.records.home.lease
    print(f"\nOne centre renewed {count:,} simulated nodes in {seconds:.0f} s (target {lease})")
    print(f"It spent {spent / count * 1000:.1f} ms of CPU on each, and holds {resident >> 20} MiB")
    one = await revocation("credential", f"{count:032x}", [first])
    assert not any(each.done() for each in watches)
    print(f"One revoked node among them heard after {one:.1f} s (target 5)", flush=True)
    everyone = await revocation("group", "edge", watches)
    print(f"When the group was revoked, the last of them heard after {everyone:.1f} s")
    return [seconds <= lease, one <= 5]


def run(stack, folder, args):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    (maker := folder / "maker.pem").write_text(
        certificates.pem(certificates.new_authority("None").certificate)
    )
    home = lab.Home(stack, folder / "home", [maker], lines="rate = 100000").start()
    tpm = Imitation(home.records.home.pcrs)
    with home.records.writing() as db:
        db.execute(policies.insert().values(name="v1", pcrs=to_json(tpm.pcrs)))
    home.add("www", certificates.new_key())
    admin.grant(home.records, "www", "edge", ["v1"], "tpm")
    return uvloop.run(simulate(home, tpm, args.nodes))
