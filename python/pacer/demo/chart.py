"""Draws a recording in the terminal: the bytes seen so far, against time."""

from ..lab.relay import Packet

BLOCKS, PLAIN = " ▁▂▃▄▅▆▇█", " ...:::##"
WIDTH, HEIGHT = 36, 3


def draw(packets: list[Packet], seconds: float, top: int, glyphs: str) -> list[str]:
    """`seconds` and `top` bytes are the ends of the axes. Time begins at the first packet."""
    steps = len(glyphs) - 1
    levels = []
    for column in range(1, WIDTH + 1):
        until = packets[0].time + seconds * column / WIDTH
        seen = sum(packet.size for packet in packets if packet.time <= until)
        levels.append(max(1, round(seen / top * HEIGHT * steps)))
    return [
        "".join(glyphs[min(max(level - row * steps, 0), steps)] for level in levels)
        for row in reversed(range(HEIGHT))
    ]
