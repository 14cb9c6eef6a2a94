"""Settings that have both a flag and a key in pacer.toml, each declared once.

A field `foo_bar` is the flag --foo-bar and the key foo_bar. Times are in nanoseconds.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from .. import abi
from ..abi.handshake import Policy
from ..base.address import Address, parse_local
from ..base.errors import InputError
from ..base.tomlfile import Table
from ..base.units import MS, SECOND, US, argument, parse_rate, parse_size, time_within, whole
from .schedule import parse_cell

POOL_MIN, POOL_MAX = abi.BLOCKS_MIN * abi.BLOCK, abi.BLOCKS_MAX * abi.BLOCK
TIMEOUT_HELP = "silence after which a peer's flows are reset (default: 30s)"

parse_timeout = time_within(100 * MS, 86400 * SECOND)


def _setting(parse: Callable[[str], Any], metavar: str, text: str) -> Any:
    return field(default=None, metadata={"parse": parse, "metavar": metavar, "help": text})


def _parse_pool(text: str) -> int:
    if not POOL_MIN <= (size := parse_size(text)) <= POOL_MAX:
        raise ValueError(f"{text!r} is out of range; choose from 256KiB to 4GiB")
    return size


def _parse_gpace(text: str) -> str:
    if text not in ("module", "gpaced"):
        raise ValueError(f"{text!r} is no GPace; choose module or gpaced")
    return text


def _parse_link(text: str) -> str:
    if text not in ("xen", "hypaced"):
        raise ValueError(f"{text!r} is no HyPace; choose xen or hypaced")
    return text


def _parse_policy(text: str) -> Policy:
    if (name := f"KEM_{text.strip().upper()}") not in Policy.__members__:
        raise ValueError(f"{text!r} is no choice; write preferred, required or off")
    return Policy[name]


@dataclass(frozen=True)
class Engine:
    """Where the engine runs and what it reserves. A change needs a restart."""

    cell: int | None = _setting(
        parse_cell, "BYTES", "UDP payload of a cell (default: the schedule's, or 1440)"
    )
    hypaced: Path | None = _setting(
        Path, "SOCKET", "attach to a provider's hypaced (default: start a private one)"
    )
    gpace: str | None = _setting(
        _parse_gpace, "WHICH", "module or gpaced (default: the module, if it is loaded and allowed)"
    )
    link: str | None = _setting(
        _parse_link, "WHICH", "xen or hypaced (default: xen, if the module finds HyPace there)"
    )
    flows: int | None = _setting(whole(1, abi.FLOWS_MAX), "N", "the most open flows")
    tunnels: int | None = _setting(
        whole(1, abi.TUNNELS_MAX), "N", "the most peers, those that a reload adds included"
    )
    classes: int | None = _setting(
        whole(0, abi.CLASSES_MAX), "N", "the most classes, those that a reload adds included"
    )
    memory: int | None = _setting(_parse_pool, "SIZE", "room for stream bytes, in each direction")
    cells_per_epoch: int | None = _setting(
        whole(2, abi.CELLS_PER_EPOCH_MAX), "N", "the most cells in one batch"
    )
    epoch: int | None = _setting(
        time_within(50 * US, 100 * MS), "TIME", "between a private hypaced's batches (default: 1ms)"
    )
    guard: int | None = _setting(
        time_within(US, 100 * MS), "TIME", "allowed to prepare a batch; see `pacer calibrate`"
    )
    guard_cap: int | None = _setting(
        time_within(US, 100 * MS), "TIME", "the most that late batches may raise the guard to"
    )
    cpu: int | None = _setting(whole(0, 1023), "N", "pin a private hypaced to this CPU")
    priority: int | None = _setting(
        whole(0, 99), "N", "real-time priority, under a watchdog (default: none)"
    )
    export_keys: Path | None = _setting(
        Path, "FILE", "for debugging: write the keys that tshark needs to decrypt cells"
    )
    metrics: Address | None = _setting(
        parse_local, "ADDRESS", "serve the public counters to Prometheus"
    )
    secret_metrics: Address | None = _setting(
        parse_local, "ADDRESS", "serve all counters; keep it from the provider and the network"
    )
    answer_delay: int | None = _setting(
        time_within(5 * MS, abi.DELAY_US_MAX * US),
        "TIME",
        "that each step of an identity's handshake takes (default: 100ms, or 30 epochs)",
    )


@dataclass(frozen=True)
class Terms:
    """What a client asks of its tunnel."""

    max_rate: int | None = _setting(
        parse_rate, "RATE", "refuse a server whose cover or parts run faster (default: no cap)"
    )
    max_part: int | None = _setting(
        whole(1, 2**32 - 1), "CELLS", "refuse a server with larger parts (default: no cap)"
    )
    keepalive: int | None = _setting(
        time_within(10 * MS, 3600 * SECOND), "TIME", "silence before a cell is sent (default: 3s)"
    )
    timeout: int | None = _setting(parse_timeout, "TIME", TIMEOUT_HELP)
    rekey_log2: int | None = _setting(whole(8, 30), "N", "a key seals 2^N packets (default: 24)")
    renew: int | None = _setting(
        time_within(SECOND, abi.RENEW_MS_MAX * MS),
        "TIME",
        "with identities: the age at which a session is replaced (default: 2min)",
    )


@dataclass(frozen=True)
class Handshake:
    """What either end adds to the handshake of identities."""

    preshared: Path | None = _setting(Path, "FILE", "also mix in this key, which both ends have")
    post_quantum: Policy | None = _setting(
        _parse_policy, "WHEN", "ML-KEM: preferred, required or off (default: preferred)"
    )


@dataclass(frozen=True)
class Admission:
    """A server's caps on the tunnels of identities, besides the engine's `tunnels`."""

    max_devices: int | None = _setting(
        whole(1, abi.TUNNELS_MAX), "N", "the most tunnels of one listed key (default: 8)"
    )
    max_per_address: int | None = _setting(
        whole(1, abi.TUNNELS_MAX), "N", "the most unlisted tunnels from one address (default: 16)"
    )
    max_total_rate: int | None = _setting(
        parse_rate, "RATE", "the most to send to all together (default: 1gbit if anyone may come)"
    )


S = TypeVar("S", Engine, Terms, Handshake, Admission)


def names(kind: type[S]) -> list[str]:
    return [setting.name for setting in fields(kind)]


def add_flags(parser: argparse.ArgumentParser, kind: type[S], title: str) -> None:
    group = parser.add_argument_group(title)
    for setting in fields(kind):
        about = dict(setting.metadata)
        flag = "--" + setting.name.replace("_", "-")
        group.add_argument(flag, type=argument(about.pop("parse")), **about)


def from_flags(args: argparse.Namespace, kind: type[S]) -> S:
    return kind(**{name: getattr(args, name) for name in names(kind)})


def refuse_flags(args: argparse.Namespace, needed: str, *unwanted: str | type) -> None:
    """Each is a flag's name, or a kind of settings."""
    for each in unwanted:
        for name in [each] if isinstance(each, str) else [one.name for one in fields(each)]:
            if (value := getattr(args, name)) or isinstance(value, Policy):
                raise InputError(f"--{name.replace('_', '-')} belongs with {needed}")


def from_table(table: Table, kind: type[S]) -> S:
    parsers = {setting.name: setting.metadata["parse"] for setting in fields(kind)}
    values: dict[str, Any] = {
        name: table.get(name, table.file if parse is Path else parse)
        for name, parse in parsers.items()
    }
    return kind(**values)
