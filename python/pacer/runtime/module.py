"""Talks to gpace.ko, as include/pacer/ioctl.h describes."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from contextlib import ExitStack

from .. import abi
from ..base.errors import PacerError
from ..base.units import format_size
from .control import Control, Refused

DEVICE = "/dev/gpace"
CONTROL_DEVICE = "/dev/gpace-control"
LINK_VERSION = 1
ATTACH_WITHIN = 60  # seconds

# link.h's struct pacer_attach.
ATTACH = struct.Struct(f"=4I{ctypes.sizeof(abi.Limits)}s4Q40x")


def _request(number: int, size: int, reads_back: bool = False) -> int:
    return reads_back << 31 | 1 << 30 | size << 16 | 0xB8 << 8 | number


IOC_INDICATE = _request(0x40, 16)
IOC_COMMAND = _request(0x41, abi.COMMAND_BYTES, reads_back=True)
IOC_REGION = _request(0x42, ctypes.sizeof(abi.Limits))


def _open() -> int:
    return os.open(CONTROL_DEVICE, os.O_RDWR)


def obstacle() -> str | None:
    """Why this process can't use the module, or None if it can."""
    try:
        os.close(_open())
    except PermissionError:
        return f"only root may open {CONTROL_DEVICE}"
    except OSError:
        return "gpace.ko is not loaded; run `modprobe gpace`"
    return None


def _make_region(fd: int, limits: abi.Limits) -> None:
    try:
        fcntl.ioctl(fd, IOC_REGION, bytes(limits))
    except OSError as error:
        size = format_size((limits.tx_blocks + limits.rx_blocks) * abi.BLOCK)
        cures = {
            errno.ENOMEM: "lower the `memory` setting, or use --gpace gpaced",
            errno.EPROTONOSUPPORT: "install matching versions of Pacer and the module",
        }
        cure = cures.get(error.errno or 0, "check the engine's settings")
        raise PacerError(f"gpace.ko can't set {size} aside: {error.strerror}; {cure}") from None


def _shake_hands(link: socket.socket, region: int, request: abi.GuestAttach) -> int:
    """Return the bell, and put hypaced's answer in `request`."""
    message = ATTACH.pack(LINK_VERSION, 0, 0, request.core, bytes(request.limits), 0, 0, 0, 0)
    link.settimeout(ATTACH_WITHIN)
    try:
        socket.send_fds(link, [message], [region])
        message, fds, _, _ = socket.recv_fds(link, ATTACH.size, 1, socket.MSG_CMSG_CLOEXEC)
        _, result, host_errno, _, _, *figures = ATTACH.unpack(message)
    except (OSError, struct.error):
        raise PacerError("hypaced did not answer; see its log") from None
    request.memory_left, request.flows_left, request.cells_per_epoch_left, request.memory = figures
    if result != abi.Result.OK:
        command = abi.Command(abi.ABI_VERSION, abi.Op.ATTACH, result, host_errno)
        ctypes.memmove(command.body, bytes(request), ctypes.sizeof(request))
        raise Refused(command)
    return fds[0]


class ModuleControl(Control):
    def __init__(self) -> None:
        super().__init__()
        self._fd = _open()

    def exchange(self, command: bytes, fd: int | None) -> bytes:
        answer = bytearray(command)
        try:
            fcntl.ioctl(self._fd, IOC_COMMAND, answer)
        except (OSError, ValueError):
            return b""
        return bytes(answer)

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        with self._lock:
            fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def attach(self, request: abi.GuestAttach, link: socket.socket) -> None:
        """The kernel can't receive descriptors, so the handshake with hypaced is done here."""
        with ExitStack() as stack:
            request.region_fd = _open()
            stack.callback(os.close, request.region_fd)
            _make_region(request.region_fd, request.limits)
            request.bell_fd = _shake_hands(link, request.region_fd, request)
            stack.callback(os.close, request.bell_fd)
            super().attach(request, link)
