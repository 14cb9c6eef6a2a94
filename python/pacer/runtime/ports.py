"""A tenant's UDP ports: those that it listens at, and those that it calls servers from."""

from collections.abc import Collection, Iterable
from ipaddress import ip_address

from .. import abi
from ..base.address import Address, cannot_listen
from .control import Control, Refused


def _source_for(server: Address) -> Address:
    anywhere, loopback = ("0.0.0.0", "127.0.0.1") if server.ip.version == 4 else ("::", "::1")
    return Address(ip_address(loopback if server.ip.is_loopback else anywhere))


class Ports:
    def __init__(self, control: Control, listen: Iterable[Address]) -> None:
        self._control = control
        self._asked: list[Address] = []  # by endpoint
        self._calling: dict[int, int] = {}  # the endpoint of each tunnel to a server
        self.listen = [self._bind(len(self._asked), address) for address in dict.fromkeys(listen)]

    def _bind(self, endpoint: int, address: Address) -> Address:
        try:
            bound = self._control.call(abi.Op.BIND, abi.Bind(endpoint, address.pack()))
        except Refused as refused:
            raise cannot_listen(address, refused.errno, refused.reason) from None
        self._asked[endpoint : endpoint + 1] = [address]
        return Address.unpack(bound.address)

    def open_for(self, server: Address) -> int:
        source = _source_for(server)
        if source not in self._asked:
            self._bind(len(self._asked), source)
        return self._asked.index(source)

    def endpoint(self, tunnel: int, server: Address) -> int:
        if tunnel not in self._calling or self._asked[self._calling[tunnel]] != _source_for(server):
            self._calling[tunnel] = self.open_for(server)
        return self._calling[tunnel]

    def renew(self, stuck: Collection[int], others: Collection[int]) -> None:
        """Give these tunnels a new port. The others keep theirs, and so do listeners."""
        kept = {*range(len(self.listen)), *(self._calling.get(tunnel) for tunnel in others)}
        sources = {t: self._asked[self._calling[t]] for t in stuck if t in self._calling}
        for source in set(sources.values()):
            spare = (n for n, asked in enumerate(self._asked) if asked == source and n not in kept)
            endpoint = next(spare, len(self._asked))
            if endpoint < abi.ENDPOINTS_MAX:
                self._bind(endpoint, source)
                self._calling |= {t: endpoint for t in stuck if sources.get(t) == source}
