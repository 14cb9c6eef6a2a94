"""pacer demo border: what a DNS server sees of two clients, without a border and with one."""

import socket

import dpkt

from ..base.address import join
from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..lab.campus import CLIENTS, PREFIX, SERVER4, SERVER6, Campus, counters

QUESTIONS = (
    (0, "clinic.example"),
    (1, "news.example"),
    (0, "lawyer.example"),
    (1, "recipes.example"),
    (0, "jobs.example"),
    (0, "clinic.example"),
)
ANSWER = socket.inet_aton("192.0.2.80")


def _ask_all(clients: list[socket.socket], server: socket.socket) -> tuple[set[str], int]:
    """Print the server's log. Return the addresses in it, and how many answers came back."""
    sources, answered = set(), 0
    for number, (asker, name) in enumerate(QUESTIONS):
        query = dpkt.dns.DNS(id=number, qd=[dpkt.dns.DNS.Q(name=name)])
        clients[asker].sendto(bytes(query), (SERVER4, 53))

        data, source = server.recvfrom(512)
        reply = dpkt.dns.DNS(data)
        reply.qr, reply.an = dpkt.dns.DNS_R, [dpkt.dns.DNS.RR(name=reply.qd[0].name, ip=ANSWER)]
        server.sendto(bytes(reply), source)
        print(f"  {join(*source[:2]):<44} asks for {reply.qd[0].name}")
        sources.add(source[0])

        data, source = clients[asker].recvfrom(512)
        got = dpkt.dns.DNS(data)
        answered += (source, got.id, got.an[0].ip) == ((SERVER4, 53), number, ANSWER)
    return sources, answered


def run() -> int:
    with Campus() as campus:
        print(f"Two clients, {' and '.join(CLIENTS)}, ask the DNS server at {SERVER4}.")
        print("They, their router and the server are in network namespaces of their own.\n")
        clients = [campus.udp(campus.client, address) for address in CLIENTS]
        print("Without the border, the server's log tells who asked what:\n")
        before, _ = _ask_all(clients, campus.udp(campus.server, SERVER4, 53))

        border = campus.start()
        print(f"\nWith `pacer border` on the router, and the prefix {PREFIX}:\n")
        after, answered = _ask_all(clients, campus.udp(campus.server, SERVER6, 53))
        counted = counters(border)
    print(
        f"\nThe server saw {len(before)} addresses before, and now {len(after)} in "
        f"{len(QUESTIONS)} questions.\nThe clients changed nothing, and got {answered} answers. "
        f"The kernel hid {counted['hidden']} packets and restored {counted['restored']}."
    )
    return EXIT_DONE if len(after) == answered == len(QUESTIONS) else EXIT_FAILED
