"""QEMU, with a console log, channels for commands, and a network that ends on loopback."""

import socket
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .image import Image, fetch
from .shell import PATIENCE, Shell
from .switch import Switch

# QEMU's user-mode network. The guest reaches this machine's 127.0.0.1 as HOST_ADDRESS.
GUEST_ADDRESS = "192.0.2.15"
HOST_ADDRESS = "192.0.2.2"
AGENT_MODULES = ("virtio_pci", "virtio_console")
AGENT_OPTION = "agent=/dev/vport0p1"


def _free_port(kind: socket.SocketKind) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _newer_qemu() -> list[str]:
    root = fetch("qemu") / "usr"
    return [
        f"{root}/bin/qemu-system-x86_64",
        "-L",
        f"{root}/share/seabios",
        "-L",
        f"{root}/share/qemu",
    ]


class Machine(Shell):
    """A running QEMU. `udp` and `tcp` map the guest's ports to those of 127.0.0.1 that lead there.

    `capture` is a pcap file of the NIC. `channels[n]` leads to /dev/vport0p<n + 1>. With a
    `switch`, the NICs are plugged into that instead, and QEMU is one that has an igb.
    """

    def __init__(
        self,
        arguments: Sequence[str | Path],
        folder: Path,
        udp: Iterable[int] = (),
        tcp: Iterable[int] = (),
        channels: int = 1,
        switch: Switch | None = None,
    ) -> None:
        self.udp = {port: _free_port(socket.SOCK_DGRAM) for port in udp}
        self.tcp = {port: _free_port(socket.SOCK_STREAM) for port in tcp}
        self.capture = folder / "nic.pcap"
        self._log = folder / "console.log"
        self.channels, theirs = zip(*(socket.socketpair() for _ in range(channels)), strict=True)
        forwards = "".join(
            f",hostfwd={protocol}:127.0.0.1:{outer}-{GUEST_ADDRESS}:{inner}"
            for protocol, ports in (("udp", self.udp), ("tcp", self.tcp))
            for inner, outer in ports.items()
        )
        network = (
            switch.arguments()
            if switch
            else [
                *("-netdev", f"user,id=net,net=192.0.2.0/24,ipv6=off{forwards}"),
                *("-object", f"filter-dump,id=dump,netdev=net,file={self.capture}"),
            ]
        )
        self._monitor, monitor = socket.socketpair()
        command: list[str | Path] = [
            # Never outlive the tests, however they end.
            *(
                "setpriv",
                "--pdeathsig",
                "KILL",
                *(_newer_qemu() if switch else ["qemu-system-x86_64"]),
            ),
            *("-nodefaults", "-no-reboot", "-mon", "monitor"),
            *("-chardev", f"socket,id=monitor,fd={monitor.fileno()}"),
            # A PV dom0 crashes with emulated SMAP, and PVH with RDTSCP.
            *("-accel", "tcg,thread=multi", "-cpu", "max,-smap,-rdtscp,-la57"),
            *("-machine", "q35", "-display", "none", "-serial", "stdio"),
            *network,
            *arguments,
            *("-device", "virtio-serial-pci,addr=3"),
        ]
        for number, end in enumerate(theirs, 1):
            command += ["-chardev", f"socket,id=channel{number},fd={end.fileno()}"]
            command += ["-device", f"virtserialport,chardev=channel{number},nr={number}"]
        passed = [*theirs, monitor, *(switch.plugs if switch else ())]
        with ExitStack() as stack:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(self._log.open("wb")),
                stderr=subprocess.STDOUT,
                pass_fds=[stack.enter_context(end).fileno() for end in passed],
            )
        super().__init__(self.channels[0], lambda: self._log.read_text(errors="replace"))

    def tell_qemu(self, line: str) -> None:
        """A command of QEMU's monitor, such as set_link. It has run when this returns."""
        self._monitor.settimeout(PATIENCE)
        self._monitor.sendall(f"{line}\ninfo status\n".encode())
        answer = b""
        while b"VM status" not in answer:
            answer += (data := self._monitor.recv(1 << 16))
            if not data:
                raise ConnectionError("the machine stopped")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for channel in (*self.channels, self._monitor):
            channel.close()


@contextmanager
def boot_linux(
    image: Image,
    folder: Path,
    *,
    options: str = "",
    udp: Iterable[int] = (),
    tcp: Iterable[int] = (),
    cpus: int = 2,
    memory_mb: int = 1024,
) -> Iterator[Machine]:
    """Boot the image's kernel with no hypervisor. `options` join the kernel's command line."""
    image.load_modules(*AGENT_MODULES, "virtio_net")
    options = (
        "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check "
        f"{AGENT_OPTION} address={GUEST_ADDRESS}/24 {options}"
    )
    arguments: list[str | Path] = [
        *("-smp", str(cpus), "-m", str(memory_mb), "-append", options),
        *("-kernel", image.kernel.elf, "-initrd", image.write(folder / "initramfs")),
        *("-device", "virtio-net-pci,netdev=net,addr=5,romfile="),
    ]
    machine = Machine(arguments, folder, udp, tcp)
    try:
        machine.wait_for_boot()
        yield machine
    finally:
        machine.close()
