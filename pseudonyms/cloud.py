"""A whole provider in one folder, for the demo, the tests and the benchmarks."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.serialization.pkcs12 import load_key_and_certificates

from ..base.address import join
from ..config import keys
from ..lab.instance import Instance
from ..lab.namespaces import Namespace, two_namespaces
from ..service import certificates
from .authority import Bundle, new_code
from .config import load_store
from .registry import Pseudonym, Registry


@dataclass
class Site:
    names: list[str]
    agent: str
    to: str
    trusts: list[str] = field(default_factory=list)
    prefix: Sequence[str] = ()  # runs a command on its host
    settings: dict[str, Any] = field(default_factory=dict)  # more, for its agent


def _toml(values: dict[str, Any]) -> str:
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


class Pass(NamedTuple):
    """What a visitor's browser would hold."""

    pseudonym: Pseudonym
    name: str
    bookmark: str
    cookie: str
    file: Path  # her certificate and key, in PEM


class Cloud(ExitStack):
    """Writes the store's files. Whatever is started stops when the `with` block ends."""

    def __init__(
        self,
        folder: Path,
        domain: str,
        store: tuple[str, int],
        port: int,
        sites: Sequence[Site],
        dns: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.folder, self.domain, self.port, self.sites = folder, domain, port, sites
        self.url = f"https://{domain}" + (f":{store[1]}" if store[1] != 443 else "")
        self.config, self.ca = folder / "store.toml", folder / "state/authority/ca.pem"
        self._store, self._started = join(*store), 0
        top = {"domain": domain, "port": port, "listen": self._store, "gate_key": self._key("gate")}
        text = _toml(top | settings) + "[dns]\n" + _toml(dns or {})
        for number, site in enumerate(sites, 1):
            table = {"names": site.names, "agent": site.agent, "trusts": site.trusts}
            text += f"[tenant.{number}]\n" + _toml(table | {"key": self._key(site.names[0])})
        self.config.write_text(text)

    def _key(self, name: str) -> str:
        if not (path := self.folder / f"{name}.key").exists():
            path.write_text(keys.generate())
        return path.name

    def _start(self, role: str, config: Path, prefix: Sequence[str]) -> Instance:
        self._started += 1
        log = self.folder / f"{role}-{self._started}.log"
        instance = Instance(["pseudonyms", role, config], log, prefix)
        self.callback(instance.stop)
        return instance

    def _caller(self, role: str, name: str, prefix: Sequence[str], **settings: Any) -> Instance:
        store = {"store": self.url, "store_address": self._store, "store_ca": str(self.ca)}
        config = self.folder / f"{role}-{self._started + 1}.toml"
        config.write_text(_toml(store | {"key": self._key(name)} | settings))
        return self._start(role, config, prefix)

    def start_store(self, prefix: Sequence[str] = ()) -> Instance:
        return self._start("store", self.config, prefix).__enter__()

    def start_gate(self, listen: list[str], prefix: Sequence[str] = (), **more: Any) -> Instance:
        return self._caller("gate", "gate", prefix, listen=listen, **more).__enter__()

    def start_agents(self, sites: Sequence[Site] | None = None) -> list[Instance]:
        agents = [
            self._caller("agent", it.names[0], it.prefix, listen=it.agent, to=it.to, **it.settings)
            for it in sites or self.sites
        ]
        return [agent.__enter__() for agent in agents]

    @cached_property
    def registry(self) -> Registry:
        return self.enter_context(closing(Registry(load_store(self.config))))

    def register(self, site: str) -> Pass:
        """For a new visitor, straight in the store's database."""
        tenant = self.registry.settings.sites[site]
        return self.unpack(*self.registry.register(new_code(6), tenant))

    def unpack(self, pseudonym: Pseudonym, bundle: Bundle | None) -> Pass:
        assert bundle
        key, client, _ = load_key_and_certificates(bundle.pkcs12, bundle.password.encode())
        assert client and isinstance(key, certificates.PrivateKey)
        file = self.folder / f"{pseudonym.issue}.pem"
        file.write_text(certificates.pem(client) + certificates.key_pem(key))
        bookmark = self.registry.bookmark(pseudonym)
        cookie = f"__Host-pacer={bookmark.split('/')[4]}"
        return Pass(pseudonym, f"{pseudonym.label}.{self.domain}", bookmark, cookie, file)


class Hosts(NamedTuple):
    """Only the gates' hosts are on both networks, and no host has a route to the other."""

    visitor: Namespace  # 192.0.2.1, on `outer`
    gates: list[Namespace]  # 192.0.2.2 and .3 on `outer`, and 10.0.0.2 and .3 on `inner`
    tenants: list[Namespace]  # 10.0.0.11 and .12, on `inner`


@contextmanager
def hosts() -> Iterator[Hosts]:
    """Namespaces. For IPv6, the networks are 2001:db8:: and fd00::, with the same numbers."""
    networks = {"outer": ("192.0.2.", "2001:db8::"), "inner": ("10.0.0.", "fd00::")}
    with two_namespaces() as (visitor, switch), ExitStack() as stack:

        def configure(host: Namespace, lines: list[str]) -> None:
            batch = "\n".join(lines).encode()
            subprocess.run([*host.prefix, "ip", "-batch", "-"], input=batch, check=True)

        def attach(number: int, *sides: str, host: Namespace | None = None) -> Namespace:
            address = f"{networks[sides[0]][0]}{number}"
            host = host or Namespace(stack, [*switch.prefix, "unshare", "--net"], address)
            for side in sides:
                veth = f"{side}{number} up master {side} type veth peer name {side}"
                configure(switch, [f"link add {veth} netns {host.pid}"])
                four, six = networks[side]
                lines = [f"address add {four}{number}/24 dev {side}"]
                lines += [f"address add {six}{number}/64 dev {side} nodad"]
                configure(host, [*lines, f"link set {side} up", "link set lo up"])
            return host

        configure(switch, [f"link add {side} up type bridge mcast_snooping 0" for side in networks])
        gates = [attach(number, "outer", "inner") for number in (2, 3)]
        for gate in gates:
            gate.run("sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
        yield Hosts(attach(1, "outer", host=visitor), gates, [attach(n, "inner") for n in (11, 12)])
