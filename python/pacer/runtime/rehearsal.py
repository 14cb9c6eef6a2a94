"""Finds what a start would refuse, without disturbing a tenant that runs: `pacer up --check`."""

import os
import socket
from dataclasses import replace
from pathlib import Path

from ..abi import eventlog
from ..base.address import cannot_listen
from ..base.errors import InputError
from ..config import Config
from ..config.roster import Roster
from ..config.settings import Engine
from . import engine, limits, xen
from .tenant import Tenant


def _check_writable(path: Path) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.exists(path):
        good = not os.path.isdir(path) and os.access(path, os.W_OK)
    else:
        good = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    if not good:
        raise InputError(f"{path}: can't write there; check its folder, and the permissions")


def _check_addresses(config: Config) -> None:
    """Only that they are this machine's. Their ports may be held by the tenant that runs now."""
    for address in (*config.listen, *config.tcp_listeners):
        try:
            with socket.socket(address.family) as probe:
                probe.bind(address._replace(port=0).sockaddr)
        except OSError as error:
            raise cannot_listen(address, error.errno, error.strerror) from None


def _try_shapes(config: Config) -> None:
    """On an engine of our own, with no port and no peer. A provider's is never touched."""
    asked = config.engine
    private = not asked.hypaced and asked.link != "xen"
    epoch_ns = asked.epoch or engine.STOCK_EPOCH_NS
    sized = limits.size(config, epoch_ns, private)
    limits.check(config, sized, epoch_ns)
    own = replace(asked, export_keys=None) if private else Engine(memory=asked.memory)
    own = replace(own, cell=config.cell, classes=sized.classes, tunnels=1)
    own = replace(own, gpace="gpaced", link="hypaced", priority=0)
    bare = Config(config.origin, own, shapes=config.shapes)
    with engine.attached(bare) as attachment:
        Tenant(attachment, bare, None).apply(bare)


def check(config: Config) -> None:
    config.require_keys()
    for group in config.host.groups if config.host else ():
        Roster(group.sources).read()
    engine.check(config)
    if config.engine.link == "xen":
        xen.check(config)
    if config.engine.link == "xen" or config.engine.gpace == "module":
        engine.require_module(config)
    for path in filter(None, (config.log, config.engine.export_keys)):
        _check_writable(path)
    if config.log and config.log.exists():
        eventlog.check(config.log)
    _try_shapes(config)
    _check_addresses(config)
