"""pacer calibrate and pacer doctor."""

import json

import pytest

from pacer import config
from pacer.commands import doctor
from pacer.lab.hypaced import Hypaced, observer
from pacer.lab.namespaces import routed_namespaces
from pacer.lab.tunnel import make_key, pacer
from pacer.main import main
from pacer.runtime import meter

QUICK = ["calibrate", "--time", "10ms", "--load", "1", "--priority", "0"]


def test_calibrate_prints_settings_that_pacer_and_hypaced_take(tmp_path, capsys):
    assert main([*QUICK, "--epoch", "100ms", "--rate", "5mbit", "--percentile", "50"]) == 0
    _, table, flags = capsys.readouterr().out.rsplit("\n\n", 2)
    make_key(tmp_path / "k")
    peer = '\n[server.a]\npeer = "127.0.0.1:9"\nkey = "k"\nlocal = "127.0.0.1:0"\n'
    (tmp_path / "pacer.toml").write_text(f"format = 1\n{table}\n{peer}")
    engine = config.load(tmp_path / "pacer.toml").engine
    assert engine.cells_per_epoch == 44 + 4
    with Hypaced(tmp_path, *flags.partition("hypaced ")[2].split()) as daemon:
        assert daemon.attach().answer.cells_per_epoch_left == 48


def test_calibrate_says_when_the_epoch_is_too_short(capsys):
    assert main([*QUICK, "--epoch", "50us", "--rate", "30gbit", "--json"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out)["settings"] is None
    assert "try --epoch" in err


def test_quantile():
    values = list(range(1000, 0, -1))
    assert [meter.quantile(values, share) for share in (0, 0.5, 0.999, 1)] == [1, 500, 999, 1000]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes a file of a made-up /proc or /sys."""
    monkeypatch.setattr(doctor, "ROOT", tmp_path)

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")

    return write


def test_doctor_on_isolation(machine):
    machine(f"{doctor.CPUS}/online", "0-3,6")
    assert "isolcpus=managed_irq,domain,6" in doctor.check_isolation(None).cure
    assert doctor.check_isolation(4).verdict == "failed"
    machine(f"{doctor.CPUS}/isolated", "2-3")
    machine(f"{doctor.CPUS}/cpu3/topology/thread_siblings_list", "1,3")
    assert doctor.check_isolation(None).cure.endswith("cpu1/online")
    assert doctor.check_isolation(2).verdict == "ok"


def test_doctor_on_buffers_aes_and_the_clock(machine):
    machine("proc/sys/net/core/rmem_max", "212992")
    machine("proc/sys/net/core/wmem_max", "8388608")
    assert doctor.judge_buffers().cure == "sysctl net.core.rmem_max=8388608"
    for flags, verdict in (("vaes sse2", "warning"), ("aes pclmulqdq", "ok")):
        machine("proc/cpuinfo", f"flags\t: fpu {flags}")
        assert doctor.check_aes().verdict == verdict
    machine("sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet")
    assert doctor.check_clock().verdict == "warning"


def test_doctor_on_this_machine(capsys):
    with observer() as udp:
        peer = f"127.0.0.1:{udp.getsockname()[1]}"
        assert main(["doctor", "--json", "--peer", peer]) == 0
    verdicts = {f["check"]: f["verdict"] for f in json.loads(capsys.readouterr().out)["findings"]}
    assert (verdicts["engine"], verdicts["path"], len(verdicts)) == ("ok", "ok", 8)
    assert main(["doctor", "--peer", peer]) == 1
    assert "nothing listens" in capsys.readouterr().out


def test_doctor_finds_a_narrow_hop():
    with routed_namespaces() as (near, router, far):
        router.run("ip link set back mtu 1300")
        done = pacer("doctor", "--peer", f"{far.address}:4500", prefix=near.prefix)
    assert (done.returncode, "--cell 1272" in done.stdout) == (1, True), done.stdout
