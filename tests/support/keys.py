"""What the key centre's tests look for, and where."""

import base64
import json
import re
import subprocess
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa

from pacer.service import certificates


def rsa_key():
    return rsa.generate_private_key(65537, 2048)


def extend(host, pcr):
    """As if the host had loaded something else."""
    subprocess.run(["tpm2_pcrextend", "-T", host.tcti, f"{pcr}:sha256={'ab' * 32}"], check=True)


def log(home, event):
    return [json.loads(row.facts) for row in home.records.entries() if row.event == event]


def spellings(key):
    """Pieces of the secret numbers in both byte orders, as hex, and in Base64 at any offset."""
    numbers = key.private_numbers()
    secret = [numbers.p, numbers.q] if hasattr(numbers, "p") else [numbers.private_value]
    found = [certificates.key_pem(key).splitlines()[-3 if hasattr(numbers, "p") else 2].encode()]
    for number in secret:
        whole = number.to_bytes((number.bit_length() + 7) // 8)
        found += [whole[4:28], whole[4:28][::-1], whole[4:28].hex().encode()]
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            found += [encode(whole[start : start + 24]) for start in range(3)]
    return found


def in_memory(pid, key):
    needles = spellings(key)
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end, mode = re.match(r"(\w+)-(\w+) (\S+)", line).groups()
            if mode.startswith("rw"):
                memory.seek(int(start, 16))
                data = memory.read(int(end, 16) - int(start, 16))
                if any(needle in data for needle in needles):
                    return True
    return False


def on_disk(folder, key):
    """The names of the files that hold it."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    needles = spellings(key)
    return [path.name for path in files if any(map(path.read_bytes().__contains__, needles))]
