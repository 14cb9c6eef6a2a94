"""The counters' names and help, read from the header that declares them for C."""

import re
from typing import NamedTuple

from ..base.native import PACKAGE


class Counter(NamedTuple):
    name: str
    departure: bool  # an event that may have let a secret show in the traffic's shape
    help: str


_HEADER = (PACKAGE / "include/counters.h").read_text()


def _declared(group: str) -> tuple[Counter, ...]:
    body = _HEADER.split(f"#define PACER_{group}_COUNTERS(X)")[1].split("\n\n")[0]
    rows = re.findall(r'X\((\w+), ([01]), "([^"]*)"\)', body)
    return tuple(Counter(name, flag == "1", text) for name, flag, text in rows)


PUBLIC = _declared("PUBLIC")  # the provider may see these
SECRET = _declared("SECRET")
GUEST = _declared("GUEST")  # secret too
ALL = PUBLIC + SECRET + GUEST
DEPARTURES = tuple(counter for counter in ALL if counter.departure)
# Each is a reason why flows were reset.
RESETS = tuple(counter for counter in ALL if re.match(r"\w+ (reset|refused) ", counter.help))
