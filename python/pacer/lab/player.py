"""A DASH player without a screen, which follows the buffer rules of the paper's section 6.3."""

import time
from dataclasses import dataclass, field

BUFFER_SEGMENTS = 6
START_SEGMENTS = 3


@dataclass
class Playback:
    startup: float = 0.0
    stalls: list = field(default_factory=list)  # The length of each, in seconds.
    downloads: list = field(default_factory=list)
    sizes: list = field(default_factory=list)


def play(fetch, names, seconds):
    """Fetch each segment when the buffer has room. Each plays for `seconds`.

    Playing starts when the buffer is half full. This returns when the last segment is in,
    since nothing can stall after that.
    """
    playback = Playback()
    began = time.monotonic()
    runs_dry = None
    for index, name in enumerate(names, 1):
        if runs_dry is not None:
            time.sleep(max(0, runs_dry - (BUFFER_SEGMENTS - 1) * seconds - time.monotonic()))
        asked = time.monotonic()
        playback.sizes.append(len(fetch(name)))
        now = time.monotonic()
        playback.downloads.append(now - asked)
        if runs_dry is not None:
            if now > runs_dry:
                playback.stalls.append(now - runs_dry)
            runs_dry = max(runs_dry, now) + seconds
        elif index == min(START_SEGMENTS, len(names)):
            playback.startup, runs_dry = now - began, now + index * seconds
    return playback
