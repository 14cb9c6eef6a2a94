"""Runs a centre, an authority, or both."""

import os
import resource
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter

from ..base import address
from ..base.errors import InputError, PacerError
from ..base.log import say
from ..runtime import service
from ..service import certificates, database, web
from ..service.web import Refusal
from .authority import Authority, revoke_credentials, summary
from .centre import Centre
from .client import Client
from .messages import (
    MAX_REQUEST,
    Admission,
    Application,
    Challenge,
    Evidence,
    Lease,
    News,
    Revocations,
    Signed,
    Watch,
)
from .records import Records, revoked
from .settings import Card

POLL_SECONDS = 0.5
MAX_CONNECTIONS = 50_000


def _centre_routes(app: FastAPI, centre: Centre) -> None:
    @app.post("/v1/challenge")
    def challenge(credential: Signed) -> Challenge:
        return centre.challenge(credential)

    @app.post("/v1/lease")
    def lease(evidence: Evidence) -> Lease:
        return centre.lease(evidence)

    @app.post("/v1/watch")
    async def watch(watch: Watch) -> News:
        return await centre.watch(watch)


def _authority_routes(app: FastAPI, authority: Authority) -> None:
    @app.post("/v1/join")
    def join(application: Application) -> Admission:
        return authority.join(application)

    @app.post("/v1/revocations")
    def revocations(signed: Signed) -> Revocations:
        return authority.exchange(signed)


def _new_app(rate: int, registry: CollectorRegistry) -> FastAPI:
    app = web.new_app(MAX_REQUEST, web.Limiter(rate, 10 * rate))
    refusals = Counter("pacer_keys_refusals", "Refusals, by check", ["check"], registry=registry)

    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> JSONResponse:
        refusals.labels(refusal.check).inc()
        return refusal.response()

    @app.exception_handler(database.Unreachable)
    async def failed(request: Request, error: Exception) -> JSONResponse:
        return await refused(request, Refusal("database", "the database does not answer", 503))

    return app


class _Troubles:
    """What is wrong now, for `pacer status`. Each trouble is logged when it begins."""

    def __init__(self) -> None:
        self._by_topic: dict[str, str] = {}

    @property
    def current(self) -> list[str]:
        return list(self._by_topic.values())

    @contextmanager
    def noting(self, topic: str) -> Iterator[None]:
        try:
            yield
            self._by_topic.pop(topic, None)
        except PacerError as error:
            if topic not in self._by_topic:
                say(f"{topic}: {error}")
            self._by_topic[topic] = f"{topic}: {error}"


def _share_revocations(
    records: Records, card: Card, troubles: _Troubles, stop: threading.Event
) -> None:
    """Keep our set of revoked credentials equal to that of a separate authority."""
    client, unsent = Client(card), list[str]()
    while not stop.wait(POLL_SECONDS):
        with troubles.noting("revocations are not shared with the authority"):
            with records.reading() as db:
                ours = revoked(db, "credential")
            message = Revocations(summary=summary(ours), credentials=unsent[:1000])
            signed = Signed.by(records.master.statements, message)
            theirs = client.call("revocations", signed, Revocations).credentials
            unsent = [] if theirs is None else list(ours - set(theirs))
            if theirs:
                with records.writing() as db:
                    revoke_credentials(records, db, theirs)


@contextmanager
def _tls_files(records: Records) -> Iterator[Path]:
    """A new key and its certificate, in a file that is only ever in memory."""
    pair = certificates.issue(records.master.ca, [address.split(records.home.address)[0]], 3650)
    with open(os.memfd_create("tls"), "w") as file:
        file.write(certificates.key_pem(pair.key) + certificates.pem(pair.certificate))
        file.flush()
        yield Path(f"/proc/self/fd/{file.fileno()}")


def serve(records: Records, stop: threading.Event) -> None:
    home, registry, troubles = records.home, CollectorRegistry(), _Troubles()
    role = "centre and authority" if home.role == "both" else home.role
    centre = authority = None
    if home.role == "centre" and not home.authority:
        raise InputError(f"{home.path}: lacks [authority]; add its `pacer keys card`")
    app = _new_app(home.rate, registry)
    if home.role != "centre":
        _authority_routes(app, authority := Authority(records))
    if home.role != "authority":
        apart = home.authority if home.role == "centre" else None
        vouches = apart.key if apart else records.master.statements.public_key()
        _centre_routes(app, centre := Centre(records, vouches, registry))
        if apart:
            arguments = records, apart, troubles, stop
            threading.Thread(target=_share_revocations, args=arguments, daemon=True).start()
    # Each node keeps a connection open.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        tls = stack.enter_context(_tls_files(records))
        stack.enter_context(
            service.reporting(
                "keys serve",
                registry,
                metrics=home.metrics,
                describe=lambda: [f"{role} at {home.address}, with the database {records.name}"],
                problems=lambda: troubles.current,
                reload=lambda: authority.reload() if authority else "nothing to read again",
            )
        )
        serving = web.serving(app, home.listen, tls, tls, connections=MAX_CONNECTIONS)
        say(f"{role} listening at {stack.enter_context(serving)}")
        while not stop.wait(POLL_SECONDS):
            with troubles.noting("the database fails"):
                if centre:
                    centre.poll()
        if centre:
            centre.close()
