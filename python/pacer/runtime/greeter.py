"""Does the public-key work of a tenant's engine: a thread that serves its mailbox.

The engine looks for each reply a fixed time after its letter, so nothing here shows on the wire
unless it is too late.
"""

import ctypes
import mmap
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from ctypes import byref
from dataclasses import dataclass
from typing import Any

from .. import abi
from ..abi import handshake
from ..abi.handshake import LetterKind, Result
from ..base.address import Address
from ..base.errors import PacerError
from ..base.log import Throttle, say
from ..config import Config, Server
from ..config.identities import Credentials
from ..config.keys import Identity
from .reception import Reception, describe, party_of
from .tenant import Tenant

SWEEP = 0.2  # seconds between a server's looks at its rosters and its visitors


@dataclass
class _Call:
    credentials: Credentials
    party: handshake.Party
    source: str | None = None  # our own address, as of the last hello


def _source_towards(server: Address) -> str | None:
    """Asks the routing table, and sends nothing."""
    with suppress(OSError), socket.socket(server.family, socket.SOCK_DGRAM) as probe:
        probe.connect(server.sockaddr)
        return str(probe.getsockname()[0])
    return None


class Greeter(ExitStack):
    def __init__(self, tenant: Tenant) -> None:
        super().__init__()
        self._tenant, self._library, self._throttle = tenant, handshake.library(), Throttle()
        self._calls: dict[int, _Call] = {}  # by tunnel
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self._bell, theirs = socket.socketpair()
        self.enter_context(self._bell)
        with theirs:
            mailbox = self.enter_context(closing(self._map(theirs)))
        at = ctypes.addressof(ctypes.c_char.from_buffer(mailbox))
        self._desk = handshake.Desk(at, tenant.limits)
        self._reception = Reception(tenant, self._desk)

    def _map(self, theirs: socket.socket) -> mmap.mmap:
        control, fd = self._tenant.control, theirs.fileno()
        place = control.call(abi.Op.MAILBOX, abi.GuestMailbox(fd), fd)
        if control.guest().flags & abi.Guest.KERNEL:
            region = open(control.fileno(), "rb", closefd=False)  # noqa: SIM115
        else:
            region = open(socket.recv_fds(self._bell, 1, 1)[1][0], "rb")  # noqa: SIM115
        with region:
            mailbox = mmap.mmap(region.fileno(), place.size, offset=place.offset)
        mailbox.madvise(mmap.MADV_DONTDUMP)
        return mailbox

    def start(self) -> None:
        for work in (self._serve, self._sweep) if self._tenant.config.listen else (self._serve,):
            thread = threading.Thread(target=self._guard, args=[work], daemon=True)
            thread.start()
            self.callback(thread.join)
        self.callback(self._bell.shutdown, socket.SHUT_RD)
        self.callback(self._stopping.set)

    def _guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as failure:
            self._failure = failure

    def check(self) -> None:
        """A server that could no longer revoke must not go on serving."""
        if self._failure:
            raise self._failure

    def apply(self, config: Config) -> None:
        """As Tenant.apply()."""
        self._reception.prepare(config.host)
        with self._tenant.lock:
            self._tenant.apply(config, lambda: self._reception.apply(config.host))
            self._reception.recount()

    def complete(self, report: dict[str, Any]) -> None:
        """Add what only we know to a tenant's report, under its lock."""
        made = self._reception.handshakes()
        for tunnel, call in self._calls.items():
            server = self._tenant.peers.get(tunnel)
            if server and server.key == call.credentials and call.party.terms.cell:
                made[tunnel] = describe(call.party.terms.post_quantum, call.credentials.mix)
        report["identity"] = self._reception.report()
        report["tunnels"] = [
            each | {"handshake": made.get(each["tunnel"], each["handshake"])}
            for each in report["tunnels"]
            if each["tunnel"] in made or each["tunnel"] in self._tenant.peers
        ]

    def _sweep(self) -> None:
        while not self._stopping.wait(SWEEP):
            self._reception.sweep()

    def _serve(self) -> None:
        while True:
            while not self._stopping.is_set() and self._library.hs_desk_take(byref(self._desk)):
                with self._tenant.lock:
                    self._reply(self._desk.letter)
            if not self._bell.recv(4096):
                return

    def _reply(self, letter: handshake.Letter) -> None:
        if letter.kind == LetterKind.HELLO:
            self._reception.take_hello()
            return
        server = self._tenant.peers.get(letter.tunnel)
        if not isinstance(server, Server) or not isinstance(server.key, Credentials):
            return
        call = self._call_of(letter.tunnel, server.key)
        if letter.kind == LetterKind.CALL:
            self._leave_old_port(letter.tunnel, call, self._tenant.as_called(server).peer)
            result = self._library.hs_desk_call(byref(self._desk), byref(call.party))
        else:
            result = self._library.hs_desk_read_answer(byref(self._desk), byref(call.party))
        troubles = {
            Result.FORGED: "an answer came that our keys don't open; compare the pre-shared keys",
            Result.NO_KEM: "refused the server, which has no ML-KEM; it needs OpenSSL 3.5 or later",
            Result.FAILED: f"can't shake hands with the key in {server.key.path}; copy it again",
        }
        if result and self._throttle.allows((server.name, result)):
            say(f"tunnel to {server.name}: {troubles[result]}")

    def _call_of(self, tunnel: int, credentials: Credentials) -> _Call:
        call = self._calls.get(tunnel)
        if call and call.credentials == credentials:
            return call
        if call:
            self._library.hs_greeting_end(byref(call.party.greeting))
        party = party_of(credentials.identity or Identity.new(), credentials.mix)
        party.server[:] = credentials.server_key
        party.device = secrets.randbits(64)
        self._calls[tunnel] = call = _Call(credentials, party)
        return call

    def _leave_old_port(self, tunnel: int, call: _Call, server: Address) -> None:
        """A port that came along to a new network would name us there."""
        source = _source_towards(server) or call.source
        if call.source and source != call.source:
            with suppress(PacerError):
                self._tenant.call_from_new_port({tunnel})
        call.source = source
