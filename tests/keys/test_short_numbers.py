"""One elliptic-curve key in 128 has a coordinate that begins with a zero byte."""

import base64
from itertools import count

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from pacer.keycentre import lab, master
from pacer.service import certificates

CURVES = ec.SECP256R1(), ec.SECP384R1()


def is_short(key, part):
    numbers = key.private_numbers()
    value = numbers.private_value if part == "d" else getattr(numbers.public_numbers, part)
    return value.bit_length() <= key.key_size - 8


def short_key(curve, part):
    keys = (ec.derive_private_key(3**150 + number, curve) for number in count())
    return next(key for key in keys if is_short(key, part))


def plant_master_key(folder, part):
    folder.mkdir()
    for number in count():
        text = master.PREFIX + base64.b64encode(number.to_bytes(32)).decode()
        (folder / "master.key").write_text(text)
        if is_short(master.Master(folder / "master.key").leases, part):
            return


@pytest.mark.parametrize("part", "xy")
def test_a_master_key_whose_lease_signer_is_short(world, part):
    plant_master_key(world.folder / "home", part)
    home = world.home().start()
    assert is_short(home.records.master.leases, part)
    world.fresh_policy(home)
    certificate = world.lease(home, "www", certificates.new_key())
    assert lab.serves(world.nginx(world.node(home, 0), "www").ports["www"], certificate)


def test_tls_keys_with_a_short_number_serve_from_each_store(world):
    home = world.home().start()
    world.fresh_policy(home)
    trusted = {
        name: world.lease(home, name, short_key(curve, part), store)
        for curve in CURVES
        for part in "xyd"
        for store in ("process", "tpm")
        for name in [f"{curve.name}-{part}-{store}"]
    }
    ports = world.nginx(world.node(home, 0), *trusted).ports
    assert [name for name in trusted if not lab.serves(ports[name], trusted[name])] == []
