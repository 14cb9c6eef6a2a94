"""Things to send through a tunnel."""

import random
import subprocess
import threading

from .servers import dial, read_exactly

COVER = ("--cover", "20mbit")
# Fast, and with no classes: most replies overflow, and take continuations.
QUICK_SCHEDULE = """
[default]
cells = 32
spacing = "50us"
"""


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def assert_echoes(connection, size=1000):
    data = noise(size, seed=size)
    errors = []

    def write():
        try:
            connection.sendall(data)
        except OSError as error:
            errors.append(error)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    try:
        intact = read_exactly(connection, size) == data
    except EOFError:
        # A socket reports its reset once, and the writer may have been the one to hear it.
        writer.join(5)
        if errors:
            raise errors[0] from None
        raise
    assert intact
    writer.join()


def assert_port_echoes(port, size=1000):
    with dial(port) as connection:
        assert_echoes(connection, size)


def curl(*words, check=True, prefix=()):
    """No proxy or setting of the user's may take the request elsewhere."""
    command = [*prefix, "curl", "-q", "-sS", "--fail", "--max-time", "200", *map(str, words)]
    done = subprocess.run(command, capture_output=True, env={"PATH": "/usr/bin:/bin"})
    assert not (check and done.returncode), done.stderr.decode()
    return done
