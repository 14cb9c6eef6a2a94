"""What a network's operators do: make a directory, add signatures, and look at one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..base import textfile, tomlfile
from ..base.errors import InputError
from ..base.units import format_rate
from ..config import roster
from ..config.keys import Identity
from . import directory


def publish(entries: Sequence[Path], out: Path, signer: Identity, expires: float) -> None:
    """The serial number is the time, so that it rises even if the last directory is lost."""
    tops = [tomlfile.parse_toml(_read(path), path) for path in entries]
    for top in tops:
        top.check_format(directory.FORMAT)
        if "relay" not in top:
            raise top.error(None, "lists no relay; make its entry with `pacer relay describe`")
        top.allow(("format", "serial", "expires", "relay"))
    relays, serial = directory.read_relays(tops).values(), int(time.time())
    if out.exists():
        old = None
        with suppress(InputError):
            old = directory.parse(_read(out), out)
        if not old:
            raise InputError(
                f"{out}: exists, and is not a directory of relays; choose another name"
            )
        serial = max(serial, old.serial + 1)
    text = directory.describe(relays, serial=serial, expires=int(expires))
    textfile.write_text(out, directory.sign(text, signer))


def add_signature(path: Path, signer: Identity) -> None:
    text = _read(path)
    directory.parse(text, path)
    textfile.write_text(path, directory.sign(text, signer))


def summary(path: Path) -> Iterator[str]:
    text = _read(path)
    found = directory.parse(text, path)
    tense = "expired" if found.has_expired() else "expires"
    yield f"directory {found.serial} {tense} at {roster.format_date(found.expires)}"
    for relay in found.relays.values():
        facts = [f"of {relay.operator}", format_rate(relay.bandwidth)]
        facts += [f"tunnel at {relay.tunnel}"] * bool(relay.tunnel)
        facts += [f"unshaped at {relay.unshaped}"] * bool(relay.unshaped)
        facts += ["takes clients"] * relay.entry
        facts += [f"exit to {' '.join(map(str, relay.exit))}"] * bool(relay.exit)
        yield f"  {relay.name}: {', '.join(facts)}"
    yield from (f"signed by {signer}" for signer in directory.signed_by(text) or ["nobody"])


def _read(path: Path) -> str:
    return textfile.read_text(path, directory.MAX_BYTES)
