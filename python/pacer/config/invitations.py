"""Makes the folders that new clients are handed, and adds them to their server. All or nothing."""

import re
import shutil
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from .. import abi
from ..abi.handshake import Policy
from ..base import address, textfile, tomlfile
from ..base.errors import InputError, of_file
from . import FORMAT, Config, keys, links, load, roster
from .identities import Mix

STOCK_PORT = 4500
LOCAL_PORT, PROXY = 9000, "127.0.0.1:1080"
_TITLES = {"name", "names", "user", "users", "username", "email", "e-mail", "client", "clients"}


def read_names(path: Path) -> list[str]:
    """One a line, or the first column of a table."""
    names: list[str] = []
    for number, line in enumerate(textfile.read_text(path).split("\n"), 1):
        name = re.split("[,;\t#]", line)[0].strip().strip('"')
        if name and (names or name.lower() not in _TITLES):
            try:
                names.append(roster.parse_name(name))
            except ValueError:
                raise InputError(f"{path}:{number}: not a name; {roster.NAME_RULE}") from None
    return names


def peer_of(given: tuple[str, int] | None, server: Config | None) -> str:
    listen = server.listen if server else ()
    if not given and listen and not listen[0].ip.is_unspecified:
        return str(listen[0])
    host, port = given or (socket.gethostname(), 0)
    likely = [at for at in listen if str(at.ip) == host] + list(listen)
    return address.join(host, port or next((at.port for at in likely if at.port), STOCK_PORT))


@dataclass(frozen=True)
class Invitations:
    folders: dict[str, Path]  # by name
    peer: str
    cell: int
    server: Config | None  # None if it runs by flags
    # For a link. The first stands for the names of a server that runs by flags.
    sites: Sequence[str] = ()
    tcp_port: int | None = None

    def link(
        self, server_key: bytes, expires: float | None, mix: Mix, services: Sequence[int]
    ) -> links.Link | None:
        """None if ML-KEM is required, which pacer-client lacks."""
        sites, ports = dict.fromkeys(self.sites, 0), [self.tcp_port]
        if self.server:
            sites = {name: n for n in services for name in self.server.services[n].names}
            ports += [at.port for at in self.server.listen_tcp]
        if mix.policy == Policy.KEM_REQUIRED:
            return None
        tcp_port = next(filter(None, ports), None)
        return links.Link(self.peer, server_key, sites, mix, self.cell, tcp_port, expires)

    def _configuration(self, key_settings: dict[str, str], services: Sequence[int]) -> str:
        """With {name} for the client's."""
        document = tomlkit.document()
        document.add(tomlkit.comment("Start the tunnel with: pacer up pacer.toml"))
        document["format"] = FORMAT
        if self.cell != abi.CELL_STOCK:
            document["engine"] = {"cell": self.cell}
        site = tomlkit.table()
        site.update(peer=self.peer, **key_settings)
        for number in services:
            key = "local_udp" if self.server and self.server.services[number].udp else "local"
            site.add(tomlkit.key([key, str(number)]), f"127.0.0.1:{LOCAL_PORT + number}")
        if self.server and any(self.server.services[number].names for number in services):
            site["proxy"] = tomlkit.string(PROXY).comment("for a browser")
        else:
            site.add(tomlkit.comment(f'proxy = "{PROXY}"  # for a browser'))
        document["server"] = {"site": site}
        return tomlkit.dumps(document)

    def with_identities(
        self,
        sources: Sequence[Path],
        server_key: bytes,
        expires: float | None,
        mix: Mix,
        services: Sequence[int],
    ) -> None:
        """The public keys go to the first source. A name must be new to all of them."""
        settings = {"server_key": "server.pub", "identity": "{name}.key"}
        common = {"server.pub": keys.text_of(server_key, keys.PUBLIC) + "\n"}
        if mix.path:
            settings["preshared"] = "server.psk"
            common["server.psk"] = keys.text_of(mix.preshared, keys.SHARED) + "\n"
        if mix.policy == Policy.KEM_REQUIRED:
            settings["post_quantum"] = "required"
        configuration = self._configuration(settings, services)
        link = self.link(server_key, expires, mix, services)
        with roster.locked(sources[0]):
            listed = roster.Roster([each for each in sources if each.exists()]).read().members
            if len(listed) + len(self.folders) > roster.MAX_KEYS:
                raise InputError(
                    f"{sources[0]}: that is past the limit of {roster.MAX_KEYS:,} keys"
                )
            wanted = {name.lower() for name in self.folders}
            for member in listed.values():
                if member.name.lower() in wanted:
                    raise InputError(
                        f"{member.path}: it has {member.name} already; choose another name, or "
                        "revoke that one first"
                    )
            files, members = dict[Path, str](), []
            for name, folder in self.folders.items():
                identity = keys.Identity.new()
                members.append(roster.Member(name, identity.public, expires, ""))
                files |= {folder / file: text for file, text in common.items()}
                files[folder / f"{name}.key"] = keys.text_of(identity.secret, keys.PRIVATE) + "\n"
                files[folder / "pacer.toml"] = configuration.replace("{name}", name)
                if link:
                    files[folder / f"{name}{links.SUFFIX}"] = link.text(identity.secret) + "\n"
            _write(files, lambda: roster.add(sources[0], members))

    def with_shared_keys(self, key_folder: Path | None, path: Path | None, shape: str) -> None:
        """`path` is the server's configuration, if it has one."""
        services = list(self.server.services) if self.server else [0]
        configuration = self._configuration({"key": "{name}.key"}, services)
        known = tomlfile.read_toml(path).table("client") if path else ()
        files, entries = dict[Path, str](), {}
        for name, folder in self.folders.items():
            if name.lower().replace("-", "_") in known:
                raise InputError(f"{path}: it has a client {name} already; choose another name")
            key = keys.generate()
            files |= {at / f"{name}.key": key for at in (folder, key_folder) if at}
            files[folder / "pacer.toml"] = configuration.replace("{name}", name)
            entries[name] = {"key": f"keys/{name}.key", "shape": shape}
        text = "\n" + tomlkit.dumps({"client": entries})
        _write(files, lambda: _add_entries(path, text) if path else None)


def _add_entries(path: Path, entries: str) -> None:
    """Replace the file only with one that loads. A link to it stays a link."""
    draft = path.with_name(f".{path.name}.invite")
    try:
        textfile.write_text(draft, textfile.read_text(path).rstrip("\n") + "\n" + entries, 0o600)
        load(draft)
        shutil.copymode(path, draft)
        shutil.move(draft, path.resolve())
    finally:
        draft.unlink(missing_ok=True)


def _write(files: dict[Path, str], enrol: Callable[[], None]) -> None:
    try:
        for file in files:
            if file.exists():
                raise InputError(f"{file}: it exists already; choose another name, or remove it")
        with ExitStack() as undo:
            for file, text in files.items():
                with suppress(FileExistsError):
                    file.parent.mkdir(0o700, parents=True)
                    undo.callback(file.parent.rmdir)
                textfile.write_text(file, text, 0o600)
                undo.callback(file.unlink)
            enrol()
            undo.pop_all()
    except OSError as error:
        raise of_file(error, f"{error.filename}: can't write there: {error.strerror}") from None
