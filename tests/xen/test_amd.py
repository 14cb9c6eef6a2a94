"""One boot with AMD's IOMMU and no guests. The gateway's ARP shows whether the e1000e works."""

import pytest

from vm.xen import E1000E, NIC
from xen.rig import HYPACE, await_core, boot_host, hypace_lines, stop_dma


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    # In strict mode the NIC reaches no memory of Xen's but what HyPace maps for it.
    options, devices = f"{HYPACE} dom0-iommu=strict", ["amd-iommu,intremap=on", E1000E]
    with boot_host(tmp_path_factory.mktemp("amd"), {}, options, devices=devices) as machine:
        yield machine


def await_answer(host, after=0):
    def answered(core):
        return core["link_up"] and core["counters"]["frames_received"] > after

    return await_core(host, 0, answered, "the gateway answers")["counters"]


def flap(host):
    """Returns the count of frames that had come when the link was down."""
    host.tell_qemu("set_link net off")
    down = await_core(host, 0, lambda core: not core["link_up"], "the link is down")
    host.tell_qemu("set_link net on")
    return down["counters"]["frames_received"]


def test_the_iommu_stays_on_and_frames_pass_it(host):
    assert hypace_lines(host)[1] == f"e1000e at 0000:{NIC} is 192.0.2.15, IOMMU on"
    assert "AMD-Vi: IOMMU 0 Enabled" in host.console()
    await_answer(host)


def test_a_lost_link_is_counted_and_comes_back(host):
    before = await_answer(host)
    after = await_answer(host, flap(host))
    assert after["link_losses"] == before["link_losses"] + 1
    assert after["transmit_hangs"] == 0


def test_a_hung_nic_is_counted_and_reset(host):
    await_answer(host)
    stop_dma(host, NIC)
    # When the link returns, HyPace asks for its gateway, and that frame never leaves.
    assert await_answer(host, flap(host))["transmit_hangs"] == 1
