"""One run of tcpdump for a whole recording, cut into traces afterwards.

The kernel stamps the packets and tcpdump wakes only for full buffers, so watching hardly disturbs
the timing that is watched.
"""

import mmap
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np

from pacer.base.errors import PacerError

from ..formats import pcap

FILE_HEADER, RECORD_HEADER = 24, 16
FLUSH_SECONDS = 1.2  # libpcap hands over a partly filled buffer within a second


@dataclass
class Tap:
    """Captures while it is entered. `folder` is where there is room for the capture."""

    interface: str
    filter: str
    folder: Path
    snap_length: int = 128

    def __enter__(self) -> Self:
        program = shutil.which("tcpdump", path=f"{os.environ.get('PATH')}:/usr/bin:/usr/sbin")
        if program is None:
            raise PacerError("recording needs tcpdump; install it, as in `apt install tcpdump`")
        self._file = TemporaryFile(dir=self.folder)
        words = [program, "-npi", self.interface, "-s", str(self.snap_length), "-B", "65536"]
        words += ["--time-stamp-precision=nano", "-w", "-", "--", self.filter]
        # In a session of its own, so that Ctrl-C leaves time to collect what it holds.
        self._child = subprocess.Popen(
            words, stdout=self._file, stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        assert self._child.stderr is not None
        said = []
        for line in self._child.stderr:
            if "listening on" in line:
                return self
            said.append(line.strip())
        self.__exit__()
        raise PacerError(
            f"can't capture `{self.filter}` on {self.interface}: {' '.join(said)}."
            " Capturing needs root or CAP_NET_RAW; also check --interface and --filter"
        )

    def __exit__(self, *_: object) -> None:
        if self._child.returncode is None:
            self._child.kill()
            self._child.communicate()
        self._file.close()

    def cut(self, windows: Sequence[tuple[int, int]]) -> Iterator[bytes | None]:
        """Stop, and give a pcap file for each span of wall-clock nanoseconds, or None if empty."""
        time.sleep(FLUSH_SECONDS)
        self._child.send_signal(signal.SIGINT)
        said = self._child.communicate()[1]
        dropped = re.search(r"(\d+) packets? dropped by kernel", said)
        if self._child.returncode or not dropped:
            raise PacerError(f"tcpdump failed: {said.strip()}")
        if int(dropped[1]):
            raise PacerError(
                f"the capture missed {dropped[1]} packets, which would falsify the traces;"
                " narrow --filter, or record on a quieter machine"
            )
        with mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ) as data:
            frames = pcap.read_frames(data, "tcpdump's output")  # type: ignore[arg-type]
            order = np.argsort(frames.nanoseconds, kind="stable")
            starts, ends = frames.start - RECORD_HEADER, frames.start + frames.captured
            for first, last in np.searchsorted(frames.nanoseconds[order], windows):
                records = [data[starts[n] : ends[n]] for n in order[first:last]]
                yield b"".join([data[:FILE_HEADER], *records]) if records else None
