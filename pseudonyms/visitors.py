"""The pages that visitors see, and the linker.

A visitor has no account. A random code in a cookie stands for her, and lets her renew and revoke.
"""

import base64
import hmac
import math
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import jinja2
from fastapi import FastAPI, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from prometheus_client import CollectorRegistry, Counter
from starlette.exceptions import HTTPException

from ..base.log import say
from ..service import certificates, database, web
from . import authority, config, names, sites
from .registry import MAX_NAMES, Full, Pseudonym, Registry

COOKIE = "__Host-visitor"
CODE_GROUPS = 6

Field = Annotated[str, Form()]

_FOLDER = Path(__file__).parent / "pages"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",
}
# The first that matches a User-Agent names the steps that are shown open.
_BROWSERS = {
    "iphone": "iPhone|iPad",
    "android": "Android",
    "firefox": "Firefox",
    "mac": "Macintosh",
    "windows": "Windows",
    "linux": "",
}


class Problem(Exception):
    """Shown above the first page's form, in words for someone who is no engineer."""

    def __init__(self, status: int, message: str, typed: str | None = None) -> None:
        self.status, self.message, self.typed = status, message, typed


def _parse_code(text: str) -> str | None:
    letters = re.sub(r"[\W_]", "", text.lower())
    if not re.fullmatch(f"[a-z0-9]{{{4 * CODE_GROUPS}}}", letters):
        return None
    return "-".join(re.findall("....", letters))


def _code(request: Request) -> str | None:
    return _parse_code(request.cookies.get(COOKIE, ""))


def _remember(response: Response, code: str) -> Response:
    # Lax, so that it comes with a click on a link to the linker.
    response.set_cookie(COOKIE, code, 400 * 86400, secure=True, httponly=True, samesite="lax")
    return response


def _host(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _check_origin(request: Request) -> None:
    """Every tenant may be the same site as the store, so SameSite would let their forms through."""
    source, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if source != "same-origin" and (source or (origin and _host(origin) != request.url.hostname)):
        raise Problem(403, "That form was sent from another site, so nothing was changed.")


class Pages:
    def __init__(self, registry: Registry, metrics: CollectorRegistry) -> None:
        self._registry = registry
        allowed = registry.settings.registrations_per_hour
        self._limiter, self._salt = web.Limiter(allowed / 3600, allowed), secrets.token_bytes(32)
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, trim_blocks=True
        )
        self._templates.filters |= {
            "site": sites.display,
            "date": lambda at: f"{datetime.fromtimestamp(at, UTC):%-d %B %Y}",
            "base64": lambda data: base64.b64encode(data).decode(),
        }
        text = "Names registered, renewed and revoked"
        self._changes = Counter("pacer_pseudonyms_changes", text, ["kind"], registry=metrics)

    def add_to(self, app: FastAPI) -> None:
        pages: dict[str, Callable[..., Response]] = {
            "/": self.home,
            "/style.css": self.style,
            "/ca.crt": self.ca,
            "/names/{label}": self.show,
            "/names/{label}/revoke": self.confirm,
            "/resume": self.resume,
            "/link": self.link,
        }
        for path, get in pages.items():
            app.add_api_route(path, get, methods=["GET", "HEAD"])
        app.post("/register")(self.register)
        app.post("/names/{label}/renew")(self.renew)
        app.post("/names/{label}/revoke")(self.revoke)
        app.post("/recover")(self.recover)
        app.post("/forget")(self.forget)
        for kind in (Problem, HTTPException, database.Unreachable):
            app.add_exception_handler(kind, self._explain)

    def _page(self, name: str, status: int = 200, /, **values: Any) -> Response:
        settings, template = self._registry.settings, self._templates.get_template(f"{name}.html")
        page = template.render(domain=settings.domain, now=time.time(), **values)
        return HTMLResponse(page, status, _HEADERS)

    def _owned(self, request: Request) -> list[Pseudonym]:
        return self._registry.owned(code) if (code := _code(request)) else []

    def _one(self, request: Request, label: str) -> Pseudonym:
        for each in self._owned(request):
            if each.label == label:
                return each
        raise Problem(404, "This browser has no such private address. It may have been revoked.")

    def _spend(self, request: Request) -> None:
        try:
            self._limiter.spend(hmac.digest(self._salt, web.caller(request.scope), "sha256"))
        except web.Refusal as refusal:
            wait = f"{math.ceil(refusal.wait / 60)} min"
            message = f"Too many requests came from your network. Try again in {wait}."
            raise Problem(429, message) from None

    def _explain(self, request: Request, error: Exception) -> Response:
        if isinstance(error, database.Unreachable):
            say(f"warning: {error}")
            message = "Something is wrong at our end. Nothing was changed. Try again in a minute."
            return self._page("home", 503, problem=message)
        if isinstance(error, HTTPException):
            error = Problem(error.status_code, "There is no page at that address.")
        assert isinstance(error, Problem)
        return self._home(request, error.status, problem=error.message, typed=error.typed)

    def _home(self, request: Request, status: int = 200, **values: Any) -> Response:
        settings, owned = self._registry.settings, self._owned(request)
        own = settings.sites.get(settings.url.host)
        offer = own and all(each.tenant != own.number for each in owned) and settings.url.host
        code = _code(request) if owned else None
        page = self._page("home", status, owned=owned, code=code, store=offer, **values)
        return _remember(page, code) if code else page

    def home(self, request: Request, site: str = "", done: str = "") -> Response:
        """A tenant may link to /?site=NAME."""
        return self._home(request, typed=site[: sites.MAX_PASTED], done=done)

    def style(self) -> Response:
        return Response((_FOLDER / "style.css").read_bytes(), media_type="text/css")

    def ca(self) -> Response:
        pem = certificates.pem(self._registry.authority.pair.certificate)
        return Response(pem, media_type="application/x-x509-ca-cert")

    def _find(self, text: str) -> tuple[config.Tenant, str]:
        try:
            place = sites.parse_pasted(text)
        except ValueError:
            message = "That doesn't look like a site's name. Type one such as example.org."
            raise Problem(400, message, text[: sites.MAX_PASTED]) from None
        hosted = self._registry.settings.sites
        for host in (place.host, place.host.removeprefix("www."), f"www.{place.host}"):
            if host in hosted:
                return hosted[host], place.path
        if names.label_of(place.host, self._registry.settings.domain):
            raise Problem(400, "That is already a private address. Type the site's own name.", "")
        message = f"We don't host {sites.display(place.host)}, so we can't hide visits to it."
        raise Problem(404, f"{message} Check the spelling.", text)

    def _ready(
        self, request: Request, code: str, name: Pseudonym, bundle: authority.Bundle | None
    ) -> Response:
        agent, settings = request.headers.get("user-agent", ""), self._registry.settings
        own = settings.sites.get(settings.url.host)
        # The store under a pseudonym is another origin, which does not have her cookie.
        path = f"/resume?code={code}" if own and own.number == name.tenant else "/"
        page = self._page(
            "name",
            name=name,
            bundle=bundle,
            bookmark=self._registry.bookmark(name, path),
            browser=next(key for key, mark in _BROWSERS.items() if re.search(mark, agent)),
            fingerprint=self._registry.authority.fingerprint(),
        )
        return _remember(page, code)

    def register(self, request: Request, site: Field = "") -> Response:
        _check_origin(request)
        tenant, _ = self._find(site)
        self._spend(request)
        code = _code(request) or authority.new_code(CODE_GROUPS)
        try:
            name, bundle = self._registry.register(code, tenant)
        except Full:
            message = f"You have {MAX_NAMES} private addresses. Revoke one first."
            raise Problem(409, message) from None
        self._changes.labels("registered").inc(bool(bundle))
        return self._ready(request, code, name, bundle)

    def show(self, request: Request, label: str) -> Response:
        return self._ready(request, _code(request) or "", self._one(request, label), None)

    def renew(self, request: Request, label: str, issue: Field = "") -> Response:
        _check_origin(request)
        name, bundle = self._one(request, label), None
        if issue == name.issue:  # or reloading the page would undo the file that she has just added
            self._spend(request)
            name, bundle = self._registry.renew(name)
            self._changes.labels("renewed").inc(bool(bundle))
        return self._ready(request, _code(request) or "", name, bundle)

    def confirm(self, request: Request, label: str) -> Response:
        return self._page("revoke", name=self._one(request, label))

    def revoke(self, request: Request, label: str) -> Response:
        _check_origin(request)
        self._changes.labels("revoked").inc(self._registry.revoke(self._one(request, label).label))
        return RedirectResponse("/?done=revoked", 303, _HEADERS)

    def recover(self, request: Request, code: Field = "") -> Response:
        _check_origin(request)
        if self._owned(request):
            raise Problem(409, "This browser has private addresses already. Forget them first.")
        if not ((parsed := _parse_code(code)) and self._registry.owned(parsed)):
            raise Problem(404, "No private address has that recovery code. Check each letter.")
        return _remember(RedirectResponse("/", 303, _HEADERS), parsed)

    def forget(self, request: Request) -> Response:
        _check_origin(request)
        response = RedirectResponse("/?done=forgotten", 303, _HEADERS)
        response.delete_cookie(COOKIE, secure=True)
        return response

    def _hers(self, owned: list[Pseudonym], url: str) -> Pseudonym | None:
        label = names.label_of(_host(url), self._registry.settings.domain)
        return next((each for each in owned if each.label == label), None)

    def resume(self, request: Request, code: str = "") -> Response:
        """Only through the code's own pseudonym, or a link could plant a stranger's code."""
        response, parsed = RedirectResponse("/", 303, _HEADERS), _parse_code(code)
        through = f"//{request.headers.get('x-forwarded-host', '')}"
        if parsed and self._hers(self._registry.owned(parsed), through):
            _remember(response, parsed)
        return response

    def link(self, request: Request) -> Response:
        """/link?SITE/PATH leads to her pseudonym for that site, from one for a site it trusts.

        Any other page could time the redirect against a capture, and learn which name is which.
        """
        tenant, path = self._find(request.url.query)
        owned, hosted = self._owned(request), self._registry.settings.sites
        source = self._hers(owned, request.headers.get("referer", ""))
        trusted = {tenant.number} | {hosted[name].number for name in tenant.trusts}
        is_click = request.headers.get("sec-fetch-dest", "document") == "document"
        if source and source.tenant in trusted and is_click:
            for each in owned:
                if each.tenant == tenant.number and each.site in tenant.names:
                    headers = _HEADERS | {"Referrer-Policy": "no-referrer"}
                    return RedirectResponse(self._registry.bookmark(each, path), 303, headers)
        return self._page("link", site=tenant.names[0], path=path)
