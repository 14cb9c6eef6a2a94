"""Runs a stock HAProxy, gives it names through its runtime API, and passes it connections."""

import base64
import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import jinja2

from ..base.errors import PacerError
from ..service import certificates
from . import config
from .feed import Reply
from .sites import parse_host

START_WITHIN = ANSWER_WITHIN = 30  # seconds
# It ends with the thread that started it, and gets none of the agent's capabilities.
_WRAPPER = ["setpriv", "--pdeathsig=TERM", "--inh-caps=-all", "--ambient-caps=-all", "--nnp"]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
)


def program() -> str:
    if not (found := shutil.which("haproxy", path=f"{os.environ.get('PATH', '')}:/usr/sbin")):
        raise PacerError("the agent needs HAProxy 2.6 or later; install haproxy")
    return found


def render(settings: config.Agent, site: Reply, fd: int) -> str:
    """Each value is a number, an address, a host name or Base64, so none needs quoting."""
    hosts = [parse_host(name) for name in site["names"]]
    return _TEMPLATES.get_template("haproxy.cfg").render(
        settings=settings,
        fd=fd,
        site=hosts[0],
        aliases="|".join(host.replace(".", "[.]") for host in hosts),
        port="" if site["port"] == 443 else f":{int(site['port'])}",
        capability_key=base64.b64encode(bytes.fromhex(site["capability_key"])).decode(),
    )


class HAProxy:
    """One process. It never frees a name's memory, so the agent replaces it when it is full."""

    def __init__(self, settings: config.Agent, site: Reply) -> None:
        self.loaded = 0
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pacer-agent-")))
            self._admin = str(folder / "admin")
            self._door, theirs = map(stack.enter_context, socket.socketpair())
            self._door.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            self._door.setblocking(False)
            # HAProxy treats its first certificate as special, so that one serves no name.
            unused = certificates.issue(None, ["unused.invalid"])
            pem = certificates.pem(unused.certificate) + certificates.key_pem(unused.key)
            (folder / "unused.pem").write_text(pem)
            (folder / "names").write_text("unused.pem\n")
            (folder / "withdrawn").touch()
            (folder / "haproxy.cfg").write_text(render(settings, site, theirs.fileno()))
            if settings.to_ca:
                shutil.copy(settings.to_ca, folder / "site-ca.pem")
            self.process = subprocess.Popen(
                [*_WRAPPER, program(), "-db", "-f", "haproxy.cfg"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
            theirs.close()
            stack.callback(self.process.wait)
            stack.callback(self.process.kill)
            self._wait_until_up()
            self.close = stack.pop_all().close

    def _wait_until_up(self) -> None:
        deadline = time.monotonic() + START_WITHIN
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(PacerError):
                return self._ask("show info\n", "Uptime")
            time.sleep(0.02)
        raise PacerError("HAProxy has not started; its own messages are above")

    def _ask(self, command: str, expected: str = "", times: int = 1) -> None:
        try:
            with socket.socket(socket.AF_UNIX) as admin:
                admin.settimeout(ANSWER_WITHIN)
                admin.connect(self._admin)
                admin.sendall(command.encode())
                answer = b"".join(iter(lambda: admin.recv(4096), b"")).decode()
        except OSError as error:
            raise PacerError(f"HAProxy does not answer: {error}") from None
        if answer.count(expected) < times:
            raise PacerError(f"HAProxy says: {answer.strip()}")

    def add(self, name: str, issue: str, server_pem: str, client_pem: str) -> None:
        """Serve `name`, to this one client certificate. `issue` is that certificate's subject."""
        name, issue = parse_host(name), parse_host(issue)
        self.loaded += 1
        ca = f"{issue}.ca"
        self._ask(f"new ssl cert {issue}; new ssl ca-file {ca}\n", "New", 2)
        self._ask(f"set ssl cert {issue} <<\n{server_pem}\n", "ransaction")
        self._ask(f"set ssl ca-file {ca} <<\n{client_pem}\n", "ransaction")
        self._ask(f"commit ssl cert {issue}; commit ssl ca-file {ca}\n", "Success", 2)
        entry = f"{issue} [ca-file {ca} verify required] {name}"
        self._ask(f"add ssl crt-list names <<\n{entry}\n\n", "Success")

    def withdraw(self, issue: str) -> None:
        """Connections that are open with this certificate end at their next request."""
        issue = parse_host(issue)
        self._ask(f"add acl withdrawn {issue}; del ssl crt-list names {issue}\n", "deleted")

    def give(self, connection: socket.socket) -> None:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", connection.fileno())
        self._door.sendmsg([b"."], [rights])

    def drain(self) -> None:
        """It exits when its running requests have ended."""
        self.process.send_signal(signal.SIGUSR1)
