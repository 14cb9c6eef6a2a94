"""Xen under QEMU: a dom0 that is only an initramfs, and its guests."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .image import Image, fetch
from .machine import AGENT_MODULES, AGENT_OPTION, Machine
from .shell import PATIENCE, Shell
from .switch import Switch

NIC = "00:05.0"
E1000E = "e1000e,netdev=net,addr=5,romfile="
MAX_GUESTS = 8
KERNEL_OPTIONS = "console=hvc0 quiet panic=-1 mitigations=off cryptomgr.notests"
DOM0_OPTIONS = f"{KERNEL_OPTIONS} {AGENT_OPTION} pcie_port_pm=off pci=realloc=off"
START_TOOLSTACK = """
set -e
mkdir -p /run/xen /run/xenstored /var/lib/xen /var/lib/xenstored /var/lock /var/log/xen /etc/xen
echo 'autoballoon="off"' >/etc/xen/xl.conf
mount -t xenfs xenfs /proc/xen
xenstored --internal-db
xen-init-dom0
xenconsoled
"""


class Dom0(Machine):
    guests_started = 0

    def start_guest(self, name: str, image: str, kind: str = "pv", more: str = "") -> Shell:
        """Create a guest from one of boot_xen's `guests`. It still has to boot.

        `more` ends its configuration.
        """
        self.write(
            f"/etc/xen/{name}.cfg",
            f'name="{name}"\ntype="{kind}"\nmemory=384\non_crash="destroy"\n'
            f'kernel="/guests/{image}.kernel"\nramdisk="/guests/{image}.initramfs"\n'
            f'extra="{KERNEL_OPTIONS} agent=/dev/hvc0"\n{more}\n',
        )
        # xl gives xenconsoled ten seconds, which a stall of this machine can use up.
        self.run(" || ".join([f"xl create -q /etc/xen/{name}.cfg"] * 3), 3 * PATIENCE)
        return self.join_console(name)

    def join_console(self, name: str) -> Shell:
        """A guest takes commands on its console, which two cats join to a channel of its own."""
        self.guests_started += 1
        port = f"/dev/vport0p{self.guests_started + 1}"
        self.run(
            f"set -e; path=/local/domain/$(xl domid {name})\n"
            "until tty=$(xenstore-read $path/console/tty) && [ $tty ]; do sleep 0.1; done\n"
            f"exec 4<>$tty 5<>{port}; stty raw -echo <&4\n"
            "{ cat <&4 >&5 & cat <&5 >&4 & } 2>/dev/null"
        )
        return Shell(self.channels[self.guests_started], self.console)


def add_xen_program(image: Image, program: Path) -> None:
    """A program that needs Xen's libraries."""
    libraries = fetch("xen-tools") / "usr/lib/x86_64-linux-gnu"
    image.add_binary(program, f"/usr/bin/{program.name}", libraries)


def qemu_arguments(
    xen: Path, options: str, modules: str, devices: Sequence[str] = (E1000E,), cpus: int = 2
) -> list[str]:
    """`options` join Xen's command line."""
    # Lazy switching of the FPU would depend on QEMU trapping every SIMD instruction.
    options = (
        "console=com1 com1=115200,8n1 dom0_mem=1024M,max:1024M dom0_max_vcpus=1 "
        f"spec-ctrl=no,eager-fpu xpti=no pv-l1tf=no bootscrub=no no-real-mode {options}"
    )
    return [
        *("-smp", str(cpus), "-kernel", str(xen), "-append", options, "-initrd", modules),
        # No RAM or PCI window above 4 GiB, where QEMU can't put a virtual function's registers.
        *("-m", "2800", "-global", "q35-pcihost.pci-hole64-size=0"),
        *(word for device in devices for word in ("-device", device)),
    ]


@contextmanager
def boot_xen(
    xen: Path,
    dom0: Image,
    folder: Path,
    *,
    guests: dict[str, Image] | None = None,
    options: str = "",
    udp: Iterable[int] = (),
    devices: Sequence[str] = (E1000E,),
    cpus: int = 2,
    switch: Switch | None = None,
) -> Iterator[Dom0]:
    """Boot Xen, and start its toolstack in dom0."""
    tools = fetch("xen-tools") / "usr"
    [programs] = tools.glob("lib/xen-[0-9]*/bin")
    for name in ("xl", "xenstored", "xenconsoled", "xen-init-dom0", "xen-hptool"):
        add_xen_program(dom0, programs / name)
    add_xen_program(dom0, tools / "bin/xenstore-read")
    add_xen_program(dom0, programs / "libxl-save-helper")
    dom0.add_link(Path("/usr", programs.relative_to(tools)), "/usr/bin")
    dom0.add_file("/usr/lib/x86_64-linux-gnu/libgcc_s.so.1")  # For pthread_cancel().
    dom0.load_modules(*AGENT_MODULES, "xen-evtchn", "xen-gntdev", "xen-privcmd", "xenfs")
    for name, image in (guests or {}).items():
        dom0.add_file(image.kernel.elf, f"/guests/{name}.kernel")
        dom0.add_file(image.write(folder / f"{name}.initramfs"), f"/guests/{name}.initramfs")

    modules = f"{dom0.kernel.elf} {DOM0_OPTIONS},{dom0.write(folder / 'dom0')}"
    arguments = qemu_arguments(xen, options, modules, devices, cpus)
    machine = Dom0(arguments, folder, udp, channels=1 + MAX_GUESTS, switch=switch)
    try:
        machine.wait_for_boot()
        machine.run(START_TOOLSTACK)
        yield machine
    finally:
        machine.close()
