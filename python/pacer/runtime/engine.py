"""Starts GPace and HyPace, or finds them, and attaches the one to the other."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from .. import abi
from ..base.errors import InputError, PacerError
from ..base.native import NATIVE
from ..base.units import MS, US
from ..config import Config
from . import limits, module, xen
from .control import Control, Gone, Refused

STOCK_EPOCH_NS = MS
ANSWER_WITHIN = 60  # seconds
EXIT_WITHIN = 3


class Backend(NamedTuple):
    control: Control
    limits: abi.Limits
    epoch_ns: int


@contextmanager
def _daemon(name: str, flag: str, arguments: list[str]) -> Iterator[socket.socket]:
    """Run a daemon on one end of a socket. It exits when the other closes, so it is no orphan."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            try:
                # In its own group, a signal to ours leaves the order of stopping to us.
                process = subprocess.Popen(
                    [NATIVE / name, flag, str(theirs.fileno()), *arguments],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
            except OSError as error:
                raise PacerError(
                    f"can't run {NATIVE / name}: {error.strerror}; reinstall"
                ) from None
        try:
            yield ours
        finally:
            ours.close()
            try:
                process.wait(EXIT_WITHIN)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class DaemonControl(Control):
    """Talks to gpaced."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._socket = connection
        connection.settimeout(ANSWER_WITHIN)

    def exchange(self, command: bytes, fd: int | None) -> bytes:
        try:
            if fd is None:
                self._socket.send(command)
            else:
                socket.send_fds(self._socket, [command], [fd])
            return self._socket.recv(abi.COMMAND_BYTES)
        except TimeoutError:
            raise PacerError(f"the engine gave no answer in {ANSWER_WITHIN} s") from None
        except OSError:
            raise Gone from None

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()


def _uses_module(config: Config) -> bool:
    if config.engine.gpace == "gpaced":
        return False
    obstacle = module.obstacle()
    if obstacle and config.engine.gpace == "module":
        raise PacerError(f"can't use the module: {obstacle}")
    return not obstacle


def _start_gpace(stack: ExitStack, config: Config) -> Control:
    if _uses_module(config):
        return module.ModuleControl()
    arguments = ["--no-priority"] if config.engine.priority == 0 else []
    return DaemonControl(stack.enter_context(_daemon("gpaced", "--control-fd", arguments)))


def _reach_hypace(stack: ExitStack, config: Config) -> socket.socket:
    engine = config.engine
    epoch_ns = engine.epoch or STOCK_EPOCH_NS
    if not (engine.guard or 0) <= (engine.guard_cap or engine.guard or 0) < epoch_ns:
        raise config.error("`guard` must be at most `guard_cap`, and both shorter than `epoch`")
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
        return stack.enter_context(_daemon("hypaced", "--link", words))

    for name in ("epoch", "guard", "guard_cap", "cpu", "export_keys"):
        if getattr(engine, name) is not None:
            raise config.error(f"on a provider's hypaced, `{name}` is the provider's; remove it")
    link = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    try:
        link.connect(os.fspath(engine.hypaced))
    except OSError as error:
        raise InputError(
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


def _attach_to_xen(stack: ExitStack, config: Config, grant: xen.Grant) -> Backend:
    wanted = grant.size(config)
    control = module.ModuleControl()
    stack.callback(control.close)
    try:
        control.call(abi.Op.ATTACH, abi.GuestAttach(wanted, abi.Link.XEN))
    except Refused as refused:
        raise _explain(refused, wanted) from None
    return Backend(control, wanted, grant.epoch_ns)


@contextmanager
def attached(config: Config) -> Iterator[Backend]:
    """Yield an engine that is sized for `config`, and has no shapes or peers yet."""
    if grant := xen.find_grant(config, _uses_module(config)):
        with ExitStack() as stack:
            yield _attach_to_xen(stack, config, grant)
        return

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
        yield Backend(control, wanted, epoch_ns)
