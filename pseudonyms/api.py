"""What the store tells gates and agents. feed.py is the other end."""

import hashlib
import json
import time
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query

from ..service.web import Refusal
from . import config, feed, link
from .registry import Registry

Bearer = Annotated[str, Header()]
Since = Annotated[int, Query(ge=0, lt=2**62)]


def _digest(text: str) -> bytes:
    """Tokens are looked up by this, so the time that a lookup takes tells nothing of them."""
    return hashlib.sha256(text.encode()).digest()


class Api:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.reload()
        self.router = APIRouter(prefix="/v1")
        self.router.get("/gate")(self.gate)
        self.router.get("/agent")(self.agent)
        self.router.get("/agent/names/{label}")(self.name)

    def reload(self) -> None:
        settings = self._registry.settings
        self._gate = _digest(f"Bearer {feed.token(settings.gate_key)}")
        tenants = settings.tenants.values()
        self._agents = {_digest(f"Bearer {feed.token(each.key)}"): each for each in tenants}
        self._routes = [
            (each.number, str(each.agent.ip), each.agent.port, link.key_for(each.key).hex())
            for each in tenants
        ]

    def _tenant(self, authorization: str) -> config.Tenant:
        if not (tenant := self._agents.get(_digest(authorization))):
            raise Refusal("key", "this is no tenant's key", 401)
        return tenant

    def _reply(
        self, settings: dict[str, Any], known: str, since: int, tenant: int | None
    ) -> dict[str, Any]:
        now, version = int(time.time()), _digest(json.dumps(settings)).hex()
        reply = {"now": now, "version": version, "changes": self._registry.changes(since, tenant)}
        return reply if version == known else reply | {"settings": settings}

    def gate(self, authorization: Bearer = "", since: Since = 0, version: str = "") -> Any:
        if _digest(authorization) != self._gate:
            raise Refusal("key", "this is not the gates' key", 401)
        keys = [key.hex() for key in self._registry.name_keys()]
        settings = {"domain": self._registry.settings.domain, "keys": keys, "tenants": self._routes}
        return self._reply(settings, version, since, None)

    def agent(self, authorization: Bearer = "", since: Since = 0, version: str = "") -> Any:
        tenant, store = self._tenant(authorization), self._registry.settings
        key = self._registry.capability_key(tenant.number).hex()
        site = {"domain": store.domain, "port": store.port, "names": tenant.names}
        return self._reply(site | {"capability_key": key}, version, since, tenant.number)

    def name(
        self, label: Annotated[str, Path(pattern="^[a-z2-7]+$")], authorization: Bearer = ""
    ) -> Any:
        return self._registry.credentials(label, self._tenant(authorization))
