"""Traffic indicators for servers written in Python, by way of libpacer."""

import ctypes
import errno
import operator
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Protocol

from .base.native import NATIVE


class Indication(IntEnum):
    """What became of an indicator. gpace/lib/pacer.h has the details."""

    INDICATED = 0
    NO_TUNNEL = 1
    IGNORED = 2
    UNDER_COVER = 3


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def _load() -> Callable[[int, int], int]:
    library = ctypes.CDLL(str(NATIVE / "libpacer.so"), use_errno=True)
    library.pacer_indicate.argtypes = [ctypes.c_int, ctypes.c_uint32]
    return library.pacer_indicate


# At import, since the first indicator has the same deadline as the rest.
_pacer_indicate = _load()


def indicate(sock: HasFileno | int, class_id: int) -> Indication:
    """Choose the class of the reply to what was last read from `sock`.

    Call it after reading the request, and before writing the reply. It raises OSError for a
    descriptor that is not an open socket, FileNotFoundError for a class that the schedule lacks,
    and TimeoutError if gpaced does not answer within 100 ms.
    """
    fd = sock if isinstance(sock, int) else sock.fileno()
    class_id = operator.index(class_id)
    if not 0 <= class_id < 2**32:
        raise ValueError(f"a class is a number from 0 to {2**32 - 1}, not {class_id}")
    result = _pacer_indicate(fd if 0 <= fd < 2**31 else -1, class_id)
    if result >= 0:
        return Indication(result)
    code = ctypes.get_errno()
    reason = f"the schedule has no class {class_id}" if code == errno.ENOENT else os.strerror(code)
    raise OSError(code, reason)
