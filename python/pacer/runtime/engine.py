"""Chooses a GPace and a HyPace, and attaches the one to the other."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from .. import abi
from ..base.errors import InputError, NotYet, PacerError
from ..base.units import MS, US
from ..config import Config
from . import daemons, limits, module, xen
from .control import Control, Refused

STOCK_EPOCH_NS = MS


class Attachment(NamedTuple):
    control: Control
    limits: abi.Limits
    epoch_ns: int


def _uses_module(config: Config) -> bool:
    if config.engine.gpace == "gpaced":
        return False
    obstacle = module.obstacle()
    if obstacle and config.engine.gpace == "module":
        raise PacerError(f"can't use the module: {obstacle}")
    return not obstacle


def require_module(config: Config) -> None:
    if not _uses_module(config):
        obstacle = module.obstacle() or "the `gpace` setting rules it out"
        raise PacerError(f"can't use the module: {obstacle}")


def _start_gpace(stack: ExitStack, config: Config) -> Control:
    if _uses_module(config):
        return module.ModuleControl()
    arguments = ["--no-priority"] if config.engine.priority == 0 else []
    if config.engine.priority:  # below hypaced's, whose deadlines are the harder
        arguments = ["--priority", str(max(config.engine.priority // 2, 1))]
    return daemons.DaemonControl(
        stack.enter_context(daemons.running("gpaced", "--control-fd", arguments))
    )


def check(config: Config) -> None:
    """Refuse settings of hypaced that contradict each other."""
    engine = config.engine
    epoch_ns = engine.epoch or STOCK_EPOCH_NS
    if not (engine.guard or 0) <= (engine.guard_cap or engine.guard or 0) < epoch_ns:
        raise config.error("`guard` must be at most `guard_cap`, and both shorter than `epoch`")
    for name in ("epoch", "guard", "guard_cap", "cpu", "export_keys"):
        if engine.hypaced and getattr(engine, name) is not None:
            raise config.error(f"on a provider's hypaced, `{name}` is the provider's; remove it")


def _reach_hypace(stack: ExitStack, config: Config) -> socket.socket:
    engine = config.engine
    epoch_ns = engine.epoch or STOCK_EPOCH_NS
    options = {
        "--epoch-us": engine.epoch and engine.epoch // US,
        "--guard-us": engine.guard and engine.guard // US,
        "--guard-cap-us": engine.guard_cap and engine.guard_cap // US,
        # The two ends of a tunnel may share a CPU, and must not spin at the same time.
        "--phase-us": None if config.listen else epoch_ns * 2 // 5 // US,
        "--cpus": engine.cpu,
        "--priority": engine.priority,
        "--export-keys": engine.export_keys,
    }
    if not engine.hypaced:
        words = [str(word) for pair in options.items() if pair[1] is not None for word in pair]
        return stack.enter_context(daemons.running("hypaced", "--link", words))

    link = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    try:
        link.connect(os.fspath(engine.hypaced))
    except OSError as error:
        absent = isinstance(error, FileNotFoundError | ConnectionRefusedError)
        raise (NotYet if absent else InputError)(
            f"{engine.hypaced}: {error.strerror or error}; ask the provider for hypaced's socket"
        ) from None
    return link


def _attach(stack: ExitStack, config: Config, wanted: abi.Limits) -> Control:
    with _reach_hypace(stack, config) as link:
        control = _start_gpace(stack, config)
        stack.callback(control.close)
        try:
            control.attach(abi.GuestAttach(wanted), link)
        except Refused as refused:
            raise _explain(refused, wanted) from None
    return control


def _explain(refused: Refused, wanted: abi.Limits) -> PacerError:
    if refused.result != abi.Result.OVERSUBSCRIBED:
        return PacerError(f"can't attach to the engine: {refused.reason}")
    answer = abi.GuestAttach.from_buffer_copy(refused.body)
    asked = [
        ("memory", answer.memory, answer.memory_left),
        ("flows", wanted.flows, answer.flows_left),
        ("cells_per_epoch", wanted.cells_per_epoch, answer.cells_per_epoch_left),
    ]
    over = [
        f"`{n}` comes to {cost:,}, and {left:,} is left" for n, cost, left in asked if cost > left
    ]
    return PacerError("; ".join([refused.reason, *over, "lower the settings, or ask for more"]))


def _attach_to_xen(stack: ExitStack, config: Config, grant: xen.Grant) -> Attachment:
    wanted = grant.size(config)
    control = module.ModuleControl()
    stack.callback(control.close)
    try:
        control.call(abi.Op.ATTACH, abi.GuestAttach(wanted, abi.Link.XEN))
    except Refused as refused:
        raise _explain(refused, wanted) from None
    return Attachment(control, wanted, grant.epoch_ns)


@contextmanager
def attached(config: Config) -> Iterator[Attachment]:
    """Yield an engine that is sized for `config`, and has no shapes or peers yet."""
    if grant := xen.find_grant(config, _uses_module(config)):
        with ExitStack() as stack:
            yield _attach_to_xen(stack, config, grant)
        return

    check(config)
    private = not config.engine.hypaced
    epoch_ns = config.engine.epoch or STOCK_EPOCH_NS
    sparse = not _uses_module(config)
    wanted = limits.size(config, epoch_ns, private, sparse)
    if private:
        limits.check(config, wanted, epoch_ns)
    with ExitStack() as stack:
        control = _attach(stack, config, wanted)
        # A provider's epoch is known only now, and a longer one needs more cells.
        epoch_ns = control.host().epoch_ns
        needed = limits.size(config, epoch_ns, private, sparse)
        if needed.cells_per_epoch > wanted.cells_per_epoch:
            stack.close()
            control, wanted = _attach(stack, config, needed), needed
        yield Attachment(control, wanted, epoch_ns)
