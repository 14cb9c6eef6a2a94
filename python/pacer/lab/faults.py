"""The recording relay, with the faults of real paths. Change its fields while it runs."""

import random

from .relay import Relay, open_socket


class FaultyRelay(Relay):
    def __init__(self, server_port):
        super().__init__(server_port)
        self.loss = 0.0  # the share of packets to drop, each way
        self.max_size = 65535  # larger packets vanish
        self.dropped = 0
        self._random = random.Random(1)
        self._rebinding = False

    def passes(self, packet):
        passed = packet.size <= self.max_size and self._random.random() >= self.loss
        self.dropped += not passed
        return passed

    def rebind(self):
        """As a NAT that forgets: the client gets a new port, and the old one leads nowhere."""
        self._rebinding = True

    def _forward(self, udp):
        if self._rebinding:
            old, self._back, self._rebinding = self._back, open_socket(), False
            old.close()
        super()._forward(udp)
