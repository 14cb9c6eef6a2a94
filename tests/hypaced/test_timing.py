"""When a batch leaves, and which epoch an arrival gets.

Epochs are long, so that a noisy machine blurs little. Noise can only make things later: a check
either allows for that, or takes the median of many tries.
"""

import shutil
import signal
import struct
import time
from pathlib import Path
from statistics import median

import pytest

from pacer.base.native import NATIVE
from pacer.lab.checkout import REPOSITORY
from pacer.lab.hypaced import Hypaced, compile_c, eventually, observer

MS = 1_000_000
EPOCH, GUARD = 40 * MS, 24 * MS
FLAGS = ["--epoch-us", EPOCH // 1000, "--guard-us", GUARD // 1000, "--phase-us", 0]
TRIES = 9

LEAKS = {
    "clock.c": ("while (now < ns);\n\treturn now;", "while (0);\n\treturn ns;"),
    "endpoint.c": ("arrival->time_ns = now - hd_min(age, now);", "arrival->time_ns = 0 * age;"),
}


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """A hypaced that does not spin, and that takes an arrival whenever it gets to it."""
    folder = tmp_path_factory.mktemp("leaky") / "linux"
    shutil.copytree(REPOSITORY / "hypace", folder.parent, dirs_exist_ok=True)
    for name, (sound, planted) in LEAKS.items():
        text = (folder / name).read_text()
        assert text.count(sound) == 1
        (folder / name).write_text(text.replace(sound, planted))
    words = ['-DPACER_VERSION=""', f"-I{REPOSITORY}/include", f"-I{folder.parent}/core"]
    words += [*folder.glob("*.c"), NATIVE / "hypace/core/libhypace.a", "-lcrypto"]
    return compile_c(folder / "hypaced", *words)


@pytest.fixture(scope="module")
def hellos(tmp_path_factory):
    """Each is newer than the last, and so draws an answer."""
    with Hypaced(tmp_path_factory.mktemp("hellos")) as daemon, observer() as udp:
        found = []
        while len(found) < 2 * TRIES:
            client = daemon.attach()
            client.connect(udp.getsockname()[1])
            found.append(udp.recv(2048))
            client.detach()
        return found


def now():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def sleep_to(offset):
    """Sleep until `offset` from the next boundary that allows it, and return that boundary."""
    boundary = (now() - offset) // EPOCH * EPOCH + EPOCH
    time.sleep(max(boundary + offset - now(), 0) / 1e9)
    return boundary


def departure(udp):
    seconds, nanoseconds = struct.unpack("ll", udp.recvmsg(2048, 64)[1][0][2])
    return seconds * 10**9 + nanoseconds - (time.time_ns() - now())


def off_boundary(time_ns):
    return abs((time_ns + EPOCH // 2) % EPOCH - EPOCH // 2)


def offsets_by_work(folder, hellos, program):
    """How far from a boundary answers leave, when the cipher is quick and when it is slow."""
    shim = compile_c(folder / "shim.so", "-shared", Path(__file__).with_name("slow_cipher.c"))
    slow = folder / "slow"
    prefix = ["env", f"LD_PRELOAD={shim}", f"SLOW_WHILE={slow}"]
    with Hypaced(folder, *FLAGS, program=program, prefix=prefix) as daemon, observer() as udp:
        udp.connect(("127.0.0.1", daemon.attach().serve()))
        offsets = []
        for index, hello in enumerate(hellos):
            if index == TRIES:
                slow.touch()
            udp.send(hello)
            offsets.append(off_boundary(departure(udp)))
    return median(offsets[:TRIES]), median(offsets[TRIES:])


def test_the_work_of_an_epoch_does_not_move_its_batch(tmp_path, hellos):
    assert max(offsets_by_work(tmp_path, hellos, NATIVE / "hypaced")) < 2 * MS


def test_it_does_without_the_spin(tmp_path, hellos, leaky):
    assert max(offsets_by_work(tmp_path, hellos, leaky)) > 2 * MS


def answered_early(folder, hellos, program):
    """Count the hellos that came after a cutoff, and yet were answered in that epoch.

    The core is held up across the cutoff, with work due, as slow secret work would hold it.
    """
    early = 0
    with Hypaced(folder, *FLAGS, program=program) as daemon, observer() as udp:
        udp.connect(("127.0.0.1", daemon.attach().serve()))
        for hello in hellos[:TRIES]:
            boundary = sleep_to(-GUARD - 8 * MS)
            daemon.process.send_signal(signal.SIGSTOP)
            udp.send(b"junk")
            time.sleep(0.012)
            udp.send(hello)
            daemon.process.send_signal(signal.SIGCONT)
            early += departure(udp) < boundary + EPOCH // 4
    return early


def test_waking_late_does_not_move_an_arrival_to_an_earlier_epoch(tmp_path, hellos):
    assert answered_early(tmp_path, hellos, NATIVE / "hypaced") == 0


def test_it_does_without_the_stamps(tmp_path, hellos, leaky):
    assert answered_early(tmp_path, hellos, leaky) > 0


def test_a_late_batch_waits_for_a_boundary_and_raises_the_guard_to_its_cap(tmp_path, hellos):
    cap = GUARD + 4 * MS
    with Hypaced(tmp_path, *FLAGS, "--guard-cap-us", cap // 1000) as daemon, observer() as udp:
        server = daemon.attach()
        udp.connect(("127.0.0.1", server.serve()))
        offsets = []
        for hello in hellos[:TRIES]:
            daemon.process.send_signal(signal.SIGSTOP)
            stat = Path(f"/proc/{daemon.process.pid}/task")
            eventually(lambda s=stat: all(") T" in f.read_text() for f in s.glob("*/stat")))
            udp.send(hello)
            time.sleep((EPOCH + cap) / 1e9)
            sleep_to(EPOCH // 4)
            daemon.process.send_signal(signal.SIGCONT)
            offsets.append(off_boundary(departure(udp)))
        assert median(offsets) < 2 * MS
        assert server.count("late_batches") >= TRIES
        assert server.host().guard_ns == cap
        eventually(lambda: "late batches" in daemon.log())
