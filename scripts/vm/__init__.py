"""Boots Debian's kernels in QEMU, under software emulation, and runs commands inside.

kernel = Kernel("6.12")
image = Image(kernel)
image.add_programs("nginx")
image.add_pacer()
with boot_linux(image, work_folder, udp=[4500]) as machine:
    machine.run("uname -r")
"""

from .image import Image, Kernel, fetch
from .machine import GUEST_ADDRESS, HOST_ADDRESS, Machine, boot_linux
from .shell import CommandError, Result, Shell

__all__ = [
    "GUEST_ADDRESS",
    "HOST_ADDRESS",
    "CommandError",
    "Image",
    "Kernel",
    "Machine",
    "Result",
    "Shell",
    "boot_linux",
    "fetch",
]
