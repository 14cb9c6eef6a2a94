"""The few calls of libbpf that the border needs. Failures are OSError."""

import ctypes
import errno
import os
from ctypes import CFUNCTYPE, Structure, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..base.errors import PacerError

INGRESS, EGRESS = 1, 2
_REPLACE = 1
_LOG_BYTES = 1 << 16


class _OpenOptions(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("unused", c_void_p * 6),
        ("log", c_void_p),
        ("log_size", c_size_t),
    ]


class _Hook(Structure):
    _fields_ = [("size", c_size_t), ("index", c_int), ("point", c_int), ("parent", c_uint32)]


class _Filter(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("program", c_int),
        ("flags", c_uint32),
        ("id", c_uint32),
        ("handle", c_uint32),
        ("priority", c_uint32),
    ]


class _Run(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("given", c_char_p),
        ("made", c_void_p),
        ("given_size", c_uint32),
        ("made_size", c_uint32),
        ("context", c_void_p * 3),
        ("verdict", c_int),
        ("repeat", c_int),
        ("nanoseconds", c_uint32),
    ]


@cache
def library() -> ctypes.CDLL:
    try:
        found = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError:
        raise PacerError("the border needs libbpf 1.0 or later; install libbpf1") from None
    for name in ("open_file", "find_map_by_name", "find_program_by_name"):
        getattr(found, f"bpf_object__{name}").restype = c_void_p
    # Its messages guess at causes, and it prints some for calls that are expected to fail.
    found.libbpf_set_print(CFUNCTYPE(c_int)())
    return found


def call(name: str, *arguments: object) -> int:
    result = getattr(library(), name)(*arguments)
    if result is None or result < 0:
        code = -result if result else ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return int(result)


def try_out(program: int, frame: bytes, repeat: int = 1) -> tuple[int, bytes, int]:
    """Run a program on a frame that goes nowhere. Return its verdict, its frame and its time."""
    made = ctypes.create_string_buffer(len(frame) + 256)
    run = _Run(ctypes.sizeof(_Run), frame, ctypes.addressof(made), len(frame), len(made))
    run.repeat = repeat
    call("bpf_prog_test_run_opts", program, byref(run))
    return run.verdict, made.raw[: run.made_size], run.nanoseconds


class Object:
    """An object file's programs and maps. Attached programs outlive close()."""

    def __init__(self, path: Path, constants: dict[str, bytes]) -> None:
        log = ctypes.create_string_buffer(_LOG_BYTES)
        options = _OpenOptions(ctypes.sizeof(_OpenOptions))
        options.log, options.log_size = ctypes.addressof(log), _LOG_BYTES
        self._object = c_void_p(call("bpf_object__open_file", bytes(path), byref(options)))
        try:
            for name, value in constants.items():
                section = self._find("map", name)
                call("bpf_map__set_initial_value", section, value, c_size_t(len(value)))
            call("bpf_object__load", self._object)
        except OSError as error:
            self.close()
            error.filename = "\n".join(log.value.decode(errors="replace").splitlines()[-8:])
            raise

    def _find(self, kind: str, name: str) -> c_void_p:
        return c_void_p(call(f"bpf_object__find_{kind}_by_name", self._object, name.encode()))

    def program(self, name: str) -> int:
        return call("bpf_program__fd", self._find("program", name))

    def _map(self, name: str) -> int:
        return call("bpf_map__fd", self._find("map", name))

    def update(self, name: str, key: bytes, value: bytes) -> None:
        call("bpf_map_update_elem", self._map(name), key, value, ctypes.c_uint64(0))

    def delete(self, name: str, key: bytes) -> None:
        call("bpf_map_delete_elem", self._map(name), key)

    def lookup(self, name: str, key: bytes, size: int) -> bytes:
        value = ctypes.create_string_buffer(size)
        call("bpf_map_lookup_elem", self._map(name), c_char_p(key), value)
        return value.raw

    def sum_over_cpus(self, name: str, key: bytes) -> int:
        values = self.lookup(name, key, 8 * call("libbpf_num_possible_cpus"))
        return sum(memoryview(values).cast("Q"))

    def close(self) -> None:
        library().bpf_object__close(self._object)
        self._object = c_void_p()


class Place(NamedTuple):
    """Of a tc filter. It is the first of its interface, and stays when its owner dies."""

    interface: int
    point: int
    handle: int

    def _call(self, name: str, program: int = 0, flags: int = 0) -> int:
        hook = _Hook(ctypes.sizeof(_Hook), self.interface, self.point)
        options = _Filter(ctypes.sizeof(_Filter), program, flags, 0, self.handle, 1)
        call(name, byref(hook), byref(options))
        return int(options.id)

    def attach(self, program: int) -> int:
        """Replace what is there, with no gap between the two. Return the program's id."""
        try:
            hook = _Hook(ctypes.sizeof(_Hook), self.interface, self.point)
            call("bpf_tc_hook_create", byref(hook))
        except FileExistsError:
            pass
        return self._call("bpf_tc_attach", program, _REPLACE)

    def occupant(self) -> int | None:
        """The id of the program that is there."""
        try:
            return self._call("bpf_tc_query")
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EINVAL, errno.ENODEV):
                return None
            raise

    def detach(self) -> None:
        self._call("bpf_tc_detach")
