"""Finds out whether this guest's Xen has HyPace, and what the provider has granted there."""

import errno
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from .. import abi
from ..base.errors import PacerError
from ..config import Config
from . import limits, module
from .control import Refused

CELL_MAX = 1472  # what one Ethernet frame holds

_ABSENT = {
    errno.ENODEV: "this is not a Xen guest",
    errno.ENOSYS: "this Xen has no HyPace",
    errno.EOPNOTSUPP: "HyPace is off in this Xen, or gpace.ko was built without its link",
}
# Where the provider offers HyPace, falling back unasked would weaken the masking.
_REFUSED = {
    errno.EPERM: "the provider has not allowed this guest (EPERM); ask for `hypacectl allow`",
    errno.EISCONN: "a guest attaches once, and another pacer has; run all tunnels in `pacer up`",
    errno.EACCES: "it speaks another version of the hypercall; install a matching gpace.ko",
    errno.EBUSY: "this guest is being migrated; try again afterwards",
}


class Grant(NamedTuple):
    cells_per_epoch: int
    flows: int
    epoch_ns: int

    def size(self, config: Config) -> abi.Limits:
        """The cells are set aside for this guest whether it uses them or not, so take them all."""
        cells = config.engine.cells_per_epoch or self.cells_per_epoch
        config = replace(config, engine=replace(config.engine, cells_per_epoch=cells))
        wanted = limits.size(config, self.epoch_ns, private=False, sparse=False)
        wanted.flows = config.engine.flows or min(wanted.flows, self.flows)
        return wanted


def _probe() -> Grant:
    """Attach with the least that there is."""
    blocks = abi.BLOCKS_MIN
    least = abi.Limits(abi.ABI_VERSION, abi.CELL_MIN, 2, 1, 1, 0, blocks, blocks, in_flight=16)
    with closing(module.ModuleControl()) as control:
        answer = control.call(abi.Op.ATTACH, abi.GuestAttach(least, abi.Link.XEN))
        return Grant(answer.cells_per_epoch_left, answer.flows_left, control.host().epoch_ns)


def check(config: Config) -> None:
    for name in ("hypaced", "epoch", "guard", "guard_cap", "cpu", "export_keys"):
        if getattr(config.engine, name) is not None:
            raise config.error(f"`{name}` does not apply to HyPace in Xen; remove it")
    if config.cell > CELL_MAX:
        raise config.error(f"HyPace in Xen sends cells of up to {CELL_MAX} bytes; lower `cell`")


def find_grant(config: Config, has_module: bool) -> Grant | None:
    """None means that hypaced is to be used."""
    engine = config.engine
    required = engine.link == "xen"
    if not required and (engine.link or engine.hypaced or not has_module):
        return None
    if not has_module:
        obstacle = module.obstacle() or "the `gpace` setting rules it out"
        raise PacerError(f"HyPace in Xen needs the module: {obstacle}")

    try:
        grant = _probe()
    except Refused as refused:
        if refused.errno in _ABSENT and not required:
            return None
        reason = (_ABSENT | _REFUSED).get(refused.errno, refused.reason)
        raise PacerError(f"can't use HyPace in Xen: {reason}, or use --link hypaced") from None

    check(config)
    return grant
