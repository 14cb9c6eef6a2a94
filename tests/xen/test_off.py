"""Xen without HyPace: not built in, not asked for, or refusing to start."""

import re
import subprocess
from contextlib import closing

import pytest

from pacer.lab import tunnel
from vm import Image, Kernel, Machine
from vm.xen import NIC, qemu_arguments
from xen.rig import BUILD, XEN, boot_host, hypace_lines, until

USUAL = f"nic={NIC},ip=192.0.2.15/24"


def symbols(name):
    return subprocess.check_output(["nm", BUILD / "xen" / name], text=True)


def test_xen_builds_with_config_hypace_off():
    assert "do_hypace_op" in symbols("xen-syms")
    assert "do_domctl" in symbols("xen-syms-off")
    assert not re.search("hypace|aesni", symbols("xen-syms-off"))


def test_without_the_boot_parameter_xen_runs_guests_as_before(tmp_path):
    image = Image(Kernel("6.1"))
    image.add_pacer()
    image.add_file(BUILD / "module-6.1/gpace.ko", "/gpace.ko")
    image.add_file(tunnel.make_key(tmp_path / "key"), "/key")
    with boot_host(tmp_path, {"plain": image}, options="") as host:
        guest = host.start_guest("plain", "plain")
        assert NIC in host.run("ls /sys/bus/pci/devices")
        assert re.search(r"Pool-0 +0,1\n", host.run("xl cpupool-list -c"))
        assert "HyPace is off" in host.attempt("hypacectl list").output

        guest.wait_for_boot()
        serve = "pacer serve --listen 127.0.0.1:4500 --to 127.0.0.1:80 --key /key --cover 1mbit"
        guest.run("insmod /gpace.ko")
        assert "HyPace is off in this Xen" in guest.attempt(f"{serve} --link xen").output
        guest.start(f"{serve} --memory 16MiB", "/run/serve.log")
        assert "listening" in guest.wait_until("grep . /run/serve.log")
        assert "hypaced" in guest.run("ps")
        assert hypace_lines(host) == []


@pytest.mark.parametrize(
    ("parameter", "words"),
    [
        (USUAL, "on CPU1, 120 us epochs of up to 9 cells"),
        (f"nic={NIC},ip=192.0.2.15", "not started: ip= takes an address and a prefix length"),
        ("nic=00:03.0,ip=192.0.2.15/24", "not started: nic= is not a supported NIC"),
        (f"nic={NIC},ip=2001:db8:::15/64", "not started: ip= takes an address"),
        (f"{USUAL},gateway=fe80::1", "not started: gateway= must be another address"),
        (f"{USUAL},vf=0", "not started: vf= needs nic= to be the port itself"),
        (f"{USUAL} hypace={USUAL}", "not started: to share a port, each hypace= needs a vf="),
        (f"{USUAL},batch=10", "not started: the link cannot carry a batch in an epoch"),
    ],
)
def test_hypace_starts_or_says_why_not(tmp_path, parameter, words):
    arguments = qemu_arguments(XEN, f"hypace={parameter}", str(Kernel("6.1").elf))
    with closing(Machine(arguments, tmp_path)) as machine:
        until(lambda: "Dom0 has maximum" in machine.console(), "Xen goes on to dom0")
        assert hypace_lines(machine)[0].startswith(words)
