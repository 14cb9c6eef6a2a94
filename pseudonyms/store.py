"""Runs the store: its pages, the linker, and what gates and agents ask of it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry

from ..base.errors import InputError
from ..base.log import say
from ..runtime import service
from ..service import certificates, daemon, database, web
from . import config
from .api import Api
from .registry import DAYS, Registry
from .visitors import Pages

MAX_BODY = 16 << 10
_FIXED = (
    "domain",
    "url",
    "listen",
    "tls",
    "state",
    "database",
    "metrics",
    "registrations_per_hour",
)


def _own_agent(settings: config.Store) -> list[str]:
    """Where visitors come from who have a pseudonym for the store. It tells their address."""
    return [str(own.agent.ip)] if (own := settings.sites.get(settings.url.host)) else []


def _certificate(registry: Registry) -> tuple[Path, Path]:
    settings = registry.settings
    if settings.tls:
        return settings.tls
    paths = settings.state / "store.pem", settings.state / "store-key.pem"
    certificates.issue(registry.authority.pair, [settings.url.host], DAYS).write(*paths)
    return paths


def run(settings: config.Store) -> None:
    def reload() -> str:
        fresh = config.load_store(settings.path)
        changed = [name for name in _FIXED if getattr(fresh, name) != getattr(settings, name)]
        changed += ["the store's own agent"] * (_own_agent(fresh) != _own_agent(settings))
        if changed:
            raise InputError(f"{settings.path}: a change of {changed[0]} needs a restart")
        registry.settings = fresh
        api.reload()
        return f"{len(fresh.tenants)} tenants"

    stop, metrics = daemon.stop_signal(), CollectorRegistry()
    with ExitStack() as stack:
        registry = Registry(settings)
        stack.callback(registry.close)
        api = Api(registry)
        app = web.new_app(MAX_BODY, web.Limiter(per_second=500, burst=2000))
        app.include_router(api.router)
        Pages(registry, metrics).add_to(app)
        proxies = _own_agent(settings)
        options: dict[str, Any] = {"proxy_headers": bool(proxies), "forwarded_allow_ips": proxies}
        stack.enter_context(web.serving(app, settings.listen, *_certificate(registry), **options))
        summary = f"store for {settings.domain} at {settings.url}/"
        stack.enter_context(
            service.reporting(
                "pseudonyms store",
                metrics,
                metrics=settings.metrics,
                describe=lambda: [summary],
                reload=reload,
            )
        )
        say(summary)
        while not stop.wait(3600):
            try:
                registry.forget_expired()
            except database.Unreachable as error:
                say(f"warning: {error}")
