"""Starts the process store, native/store.c, and tells it which keys to hold until when."""

import ctypes
import os
import resource
import socket
import subprocess
from collections.abc import Callable

from ...base.errors import EXIT_BAD_INPUT, InputError, PacerError
from ..settings import Node
from . import abi

WAIT_SECONDS = 30
_PR_SET_DUMPABLE = 4
_MCL_CURRENT_FUTURE_ONFAULT = 7
_CAP_IPC_LOCK = 14


def may_lock_memory() -> bool:
    with open("/proc/self/status") as status:
        capabilities = next(int(line.split()[1], 16) for line in status if "CapEff" in line)
    unlimited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    return unlimited or bool(capabilities >> _CAP_IPC_LOCK & 1)


def protect_memory(allow_swap: bool) -> None:
    """For the agent, which holds secrets and what unseals the process store's keys."""
    libc = ctypes.CDLL(None)
    if libc.prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4):
        raise PacerError("can't forbid dumps of this process")
    if not allow_swap and (not may_lock_memory() or libc.mlockall(_MCL_CURRENT_FUTURE_ONFAULT)):
        cure = "run with `ulimit -l unlimited`, or on a host with no swap set allow_swap = true"
        raise InputError(f"can't lock memory; {cure}")


class Gone(PacerError):
    pass


class ProcessStore:
    """We keep its listening socket, so while it restarts its clients only wait."""

    def __init__(self, node: Node, listener: socket.socket) -> None:
        words = [str(abi.built(abi.STORE)), f"-f{listener.fileno()}"]
        words += [f"-u{user}" for user in {0, os.geteuid(), *node.users}]
        words += ["-s"] if node.allow_swap else []
        words += ["-p", node.provider] if node.provider else []
        if token := node.token:
            words += ["-m", str(token.module), "-l", token.label, "-n", str(token.pin_file)]
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(WAIT_SECONDS)
        self._held: set[str] = set()
        with theirs:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                words, stdin=theirs.fileno(), pass_fds=[listener.fileno()], start_new_session=True
            )

    def _command(
        self, operation: int, version: str = "", deadline: int = 0, rest: bytes = b""
    ) -> int:
        try:
            self._control.send(abi.COMMAND.pack(operation, deadline, bytes.fromhex(version)) + rest)
            if reply := self._control.recv(abi.STATUS.size):
                return int(abi.STATUS.unpack(reply)[0])
        except OSError:
            pass
        self.close()
        if self.process.returncode == EXIT_BAD_INPUT:
            raise InputError("the process store refuses its settings")
        raise Gone("the process store has stopped")

    def keep_only(self, versions: set[str]) -> None:
        for version in self._held - versions:
            self._command(abi.LEASE, version)
            self._held.remove(version)

    def hold(self, version: str, deadline: int, unsealed: Callable[[], bytes]) -> None:
        """`unsealed` gives an AES key and what it decrypts, if the store lacks the key."""
        if self._command(abi.LEASE, version, deadline) and (
            status := self._command(abi.LOAD, version, deadline, unsealed())
        ):
            raise PacerError(f"the process store can't load it (PKCS#11 error {status:#x})")
        self._held.add(version)

    def start(self) -> None:
        self._command(abi.START)

    def close(self) -> None:
        self._control.close()
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
