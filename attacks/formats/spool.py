"""Keeps a large set of traces in a temporary file, which the kernel pages in as it is used."""

from tempfile import TemporaryFile, gettempdir

import numpy as np

from pacer.base.errors import PacerError

from ..trace import Trace

PACKETS_IN_MEMORY = 8_000_000  # of 12 bytes each


class Spool:
    def __init__(self) -> None:
        self.traces: list[Trace] = []
        self._spooled = self._packets = 0

    def add(self, trace: Trace) -> None:
        self.traces.append(trace)
        self._packets += len(trace)
        if self._packets > PACKETS_IN_MEMORY:
            self._move()

    def _move(self) -> None:
        pending, count = self.traces[self._spooled :], self._packets
        try:
            with TemporaryFile() as file:
                file.writelines(trace.times.astype(np.float64).tobytes() for trace in pending)
                file.writelines(trace.sizes.astype(np.int32).tobytes() for trace in pending)
                file.flush()
                data = np.asarray(np.memmap(file, mode="c"))
        except OSError as error:
            raise PacerError(
                f"{gettempdir()}: {error.strerror}; a large set needs 12 bytes a packet there."
                " Set TMPDIR, or use --limit"
            ) from None
        cuts = np.cumsum([len(trace) for trace in pending])[:-1]
        times, sizes = data[: 8 * count].view(np.float64), data[8 * count :].view(np.int32)
        self.traces[self._spooled :] = map(Trace, np.split(times, cuts), np.split(sizes, cuts))
        self._spooled, self._packets = len(self.traces), 0
