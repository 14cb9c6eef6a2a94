"""A centre, nodes with software TPMs, and web servers, all on loopback and in one folder."""

import grp
import os
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ..base.errors import PacerError
from ..lab.checkout import Unavailable
from ..lab.servers import free_ports
from ..service import certificates
from . import admin, settings
from .node import abi
from .node.process import may_lock_memory
from .records import Records

T = TypeVar("T")

HOST = "www.example.test"
PACER = [sys.executable, "-m", "pacer"]
_PACKAGES = {"swtpm_setup": "swtpm-tools", "swtpm": "swtpm", "nginx": "nginx", "haproxy": "haproxy"}


def program(name: str) -> str:
    if not (path := shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin")):
        raise Unavailable(f"this needs {name}; install {_PACKAGES[name]}")
    return path


def until(condition: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise PacerError(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
    return result


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Daemon:
    """A program that can be stopped and started again. Its output goes to `log`."""

    def __init__(
        self, stack: ExitStack, words: Sequence[object], log: Path, env: Mapping[str, str] = {}
    ) -> None:
        self._words, self.log, self._env = list(map(str, words)), log, os.environ | env
        self.start()
        stack.callback(self.stop)

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )

    def stop(self, how: int = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        self.process.wait(60)

    def until(self, condition: Callable[[], object], what: str) -> None:
        try:
            until(lambda: self.process.poll() is not None or condition(), what)
            if self.process.poll() is not None:
                raise PacerError(f"waited in vain for {what}")
        except PacerError as error:
            raise PacerError(f"{error}:\n{self.log.read_text()}") from None

    def wait_to_say(self, words: str) -> None:
        self.until(lambda: words in self.log.read_text(), repr(words))


class Factory:
    """A maker of software TPMs, with a CA of its own."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.root, self.issuer = folder / "swtpm-localca-rootca-cert.pem", folder / "issuer.pem"
        self._config = folder / "setup.conf"
        (folder / "ca.conf").write_text(
            f"statedir = {folder}\nsigningkey = {folder}/key.pem\n"
            f"issuercert = {self.issuer}\ncertserial = {folder}/serial\n"
        )
        self._config.write_text(
            f"create_certs_tool = {shutil.which('swtpm_localca')}\n"
            f"create_certs_tool_config = {folder}/ca.conf\n"
            "create_certs_tool_options = /dev/null\nactive_pcr_banks = sha256\n"
        )

    def make(self, state: Path) -> Path:
        state.mkdir(parents=True)
        words = "--tpm2", "--create-ek-cert", "--tpm-state", state, "--config", self._config
        made = subprocess.run([program("swtpm_setup"), *words], capture_output=True, text=True)
        if made.returncode:
            raise PacerError(f"swtpm_setup has failed:\n{made.stdout}{made.stderr}")
        return state


class Home:
    """A centre or an authority. `lines` are added to its configuration."""

    def __init__(
        self,
        stack: ExitStack,
        folder: Path,
        makers: Sequence[Path],
        role: str = "both",
        lines: str = "",
    ) -> None:
        self._stack, self.folder, self.config = stack, folder, folder / "centre.toml"
        [self.port] = free_ports(1)
        admin.create(self.config, f"127.0.0.1:{self.port}", role, makers)
        self.configure(f'listen = "127.0.0.1:{self.port}"\n{lines}\n')

    def configure(self, lines: str) -> None:
        self.config.write_text(self.config.read_text() + lines)
        self.records = self._stack.enter_context(closing(Records(settings.read_home(self.config))))

    def start(self) -> "Home":
        words = [*PACER, "keys", "serve", "-c", self.config]
        self.daemon = Daemon(self._stack, words, self.folder / "log")
        self.daemon.until(lambda: is_open(self.port), "the centre")
        return self

    def add(
        self, name: str, key: certificates.PrivateKey, overlap: float = 3600
    ) -> certificates.Pair:
        """A TLS key with a self-signed certificate. Its file is gone afterwards."""
        pair, files = (
            certificates.issue(None, [HOST], key=key),
            (self.folder / "c", self.folder / "k"),
        )
        pair.write(*files)
        admin.add_key(self.records, name, files[1], files[0], overlap)
        files[1].unlink()
        return pair


class Host:
    """A rented host: a TPM, and once it has an invitation, a node."""

    def __init__(self, stack: ExitStack, folder: Path, tpm_state: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._stack, self.folder, self.runtime = stack, folder, folder / "run"
        self.config, self.tcti = folder / "node.toml", f"swtpm:path={folder}/tpm"
        words = [program("swtpm"), "socket", "--tpm2", "--tpmstate", f"dir={tpm_state}"]
        words += ["--server", f"type=unixio,path={folder}/tpm", "--flags", "startup-clear"]
        words += ["--ctrl", f"type=unixio,path={folder}/tpm.ctrl"]
        self.tpm = Daemon(stack, words, folder / "tpm.log")
        self.tpm.until((folder / "tpm").exists, "swtpm")

    def configure(self, invitation: str, lines: str = "", tables: str = "") -> settings.Node:
        swap = "" if may_lock_memory() else "allow_swap = true\n"
        ours = f'tpm = "{self.tcti}"\nstate = "state"\nruntime = "run"\n{swap}'
        self.config.write_text(f"{ours}{lines}\n{invitation}{tables}")
        return settings.read_node(self.config)

    def start(self, env: Mapping[str, str] = {}) -> None:
        words = [*PACER, "keys", "node", "-c", self.config]
        self.agent = Daemon(self._stack, words, self.folder / "log", env)

    def wait_for(self, *names: str) -> None:
        for name in names:
            self.agent.until((self.runtime / f"{name}.pem").exists, f"the key {name}")

    @property
    def environment(self) -> dict[str, str]:
        """What a web server needs to find this node."""
        module = str(abi.built(abi.MODULE))
        return {
            "PACER_KEYS_DIR": str(self.runtime),
            "PKCS11_MODULE_PATH": module,
            "PKCS11_PROVIDER_MODULE": module,
        }

    def site(self, name: str) -> tuple[Path, str]:
        """nginx's ssl_certificate and ssl_certificate_key."""
        uri = f"pkcs11:token=pacer;object={name};type=private"
        return self.runtime / f"{name}.pem", f"engine:pkcs11:{uri}"


class WebServer(Daemon):
    ports: dict[str, int]

    def pids(self) -> list[int]:
        pid = self.process.pid
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def nginx(
    stack: ExitStack,
    folder: Path,
    sites: Mapping[str, tuple[Path, object]],
    env: Mapping[str, str],
    prefix: Sequence[str] = (),
    host: str = "127.0.0.1",
) -> WebServer:
    """Stock nginx, with a port for each site. Every handshake is a full one."""
    if not any(Path("/usr/lib").glob("*/engines-3/pkcs11.so")):
        raise Unavailable("this needs OpenSSL's PKCS#11 engine; install libengine-pkcs11-openssl")
    folder.mkdir(exist_ok=True)
    ports = dict(zip(sites, free_ports(len(sites)), strict=True))
    user = f"user {pwd.getpwuid(0).pw_name} {grp.getgrgid(0).gr_name};" if not os.geteuid() else ""
    engine = "ssl_engine pkcs11;" if "PKCS11_MODULE_PATH" in env else ""
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    servers = "".join(
        f"""server {{
            listen {host}:{ports[name]} ssl;
            ssl_certificate "{certificate}";
            ssl_certificate_key "{key}";
            location / {{ return 200 "{name}"; }}
            location /files/ {{ alias "{folder}/"; limit_rate 100k; }}
        }}"""
        for name, (certificate, key) in sites.items()
    )
    (folder / "nginx.conf").write_text(f"""
        {engine} {user} daemon off; pid nginx.pid; events {{ }}
        http {{
            access_log off;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            ssl_protocols TLSv1.2 TLSv1.3;
            ssl_ecdh_curve X25519:prime256v1:secp384r1;
            ssl_session_tickets off;
            {servers}
        }}
    """)
    words = [*prefix, program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    (folder / "nginx.pid").unlink(missing_ok=True)
    server = WebServer(stack, words, folder / "log", env)
    server.ports = ports
    server.until((folder / "nginx.pid").exists, "nginx")
    return server


@contextmanager
def connection(port: int, trusted: Sequence[Any], version: Any = None) -> Iterator[ssl.SSLSocket]:
    context = ssl.create_default_context(cadata=certificates.pem(*trusted))
    if version:
        context.minimum_version = context.maximum_version = version
    with (
        socket.create_connection(("127.0.0.1", port), 60) as raw,
        context.wrap_socket(raw, server_hostname=HOST) as secured,
    ):
        yield secured


def serves(port: int, *trusted: Any, version: Any = None) -> bool:
    """Whether a new client, which trusts only these certificates, gets a page."""
    try:
        with connection(port, trusted, version) as secured:
            secured.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return b" 200 " in secured.recv(100)
    except (ssl.SSLError, ConnectionError):
        return False
