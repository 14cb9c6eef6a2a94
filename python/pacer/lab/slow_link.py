"""An emulated access link: a rate, and a queue that drops what it has no room for."""

import select
import threading
import time
from collections import deque

from .relay import open_socket

HEADER_BYTES = 28  # IPv4 and UDP
QUEUE_SECONDS = 0.05


class SlowLink:
    """Stands between one client, which calls `port`, and a server. Only downloads are slowed."""

    def __init__(self, server_port, bits_per_second):
        self._front, self._back = open_socket(), open_socket()
        self.port = self._front.getsockname()[1]
        self._server, self._client = ("127.0.0.1", server_port), None
        self._rate, self._free_at = bits_per_second, 0.0
        self._queue = deque()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        self._front.close()
        self._back.close()

    def _run(self):
        while not self._stopping:
            wait = max(self._queue[0][0] - time.monotonic(), 0) if self._queue else 0.1
            for udp in select.select([self._front, self._back], [], [], wait)[0]:
                data, sender = udp.recvfrom(65535)
                now = time.monotonic()
                if udp is self._front:
                    self._client = sender
                    self._back.sendto(data, self._server)
                elif self._free_at - now < QUEUE_SECONDS:
                    takes = (len(data) + HEADER_BYTES) * 8 / self._rate
                    self._free_at = max(self._free_at, now) + takes
                    self._queue.append((self._free_at, data))
            while self._queue and self._queue[0][0] <= time.monotonic():
                self._front.sendto(self._queue.popleft()[1], self._client)
