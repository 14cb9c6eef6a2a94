"""The shapes that a server imposes on its tunnels, and their form in the control ABI."""

from dataclasses import dataclass

from .. import abi
from ..base.units import MS, SECOND, US, format_rate, format_time, time_within
from .schedule import MAX_SPACING_NS, MAX_TIME_NS, Schedule, Timing
from .visits import Visits

parse_burst = time_within(10 * MS, MAX_TIME_NS)


def spacing_of(rate: int, cell: int) -> int:
    """Rates count the cells' own bits, without the UDP and IP headers."""
    return max(1, round(cell * 8 * SECOND / rate))


def rate_of(spacing_ns: int, cell: int) -> float:
    return cell * 8 * SECOND / max(1, spacing_ns)


@dataclass(frozen=True)
class Exchanges:
    schedule: Schedule
    learn: bool = False

    def pack(self, cell: int) -> abi.Shape:
        def timing(t: Timing) -> abi.Timing:
            times = t.decide_ns // US, t.delay_ns // US
            return abi.Timing(t.request_cells, *times, t.cells, t.spacing_ns)

        reset = self.schedule.overflow == "reset"
        return abi.Shape(
            mode=abi.Mode.EXCHANGES,
            flags=abi.SHAPE_LEARN * self.learn | abi.SHAPE_RESET * reset,
            grid_us=self.schedule.grid_ns // US,
            max_part=self.schedule.max_part,
            first=timing(self.schedule.opening),
            usual=timing(self.schedule.default),
        )

    def classes(self) -> list[abi.Class]:
        return [
            abi.Class(class_id, reply.delay_ns // US, reply.cells, reply.spacing_ns)
            for class_id, reply in sorted(self.schedule.classes.items())
        ]


@dataclass(frozen=True)
class Cover:
    down: int  # bits a second, from the server
    up: int
    burst_ns: int = 0  # 0: it never stops
    anchored: int = 0  # bits a second of a front end's rounds, either way; 0: it takes none

    def pack(self, cell: int) -> abi.Shape:
        return abi.Shape(
            mode=abi.Mode.COVER,
            grid_us=Schedule().grid_ns // US,
            down_ns=spacing_of(self.down, cell),
            up_ns=spacing_of(self.up, cell),
            burst_us=self.burst_ns // US,
        )

    def classes(self) -> list[abi.Class]:
        return []


@dataclass(frozen=True)
class PageLoads:
    visits: Visits

    def pack(self, cell: int) -> abi.Shape:
        given = self.visits
        times = given.decide_ns // US, given.delay_ns // US
        return abi.Shape(
            mode=abi.Mode.VISITS,
            grid_us=given.grid_ns // US,
            max_part=given.max_part,
            usual=abi.Timing(given.request_cells, *times, given.cells, given.spacing_ns),
            burst_us=given.wait_ns // US,
        )

    def classes(self) -> list[abi.Class]:
        given = self.visits
        return [
            abi.Class(class_id, delay_ns // US, cells, given.spacing_ns)
            for class_id, rounds in sorted(given.classes.items())
            for each in rounds
            for delay_ns, cells in ((given.delay_ns, each.down), (each.wait_ns, each.up))
        ]


Shape = Exchanges | Cover | PageLoads


def rounds_of(shape: Shape, cell: int) -> abi.Rounds | None:
    """What a front end sets off, or a backend takes."""
    if isinstance(shape, Cover) and shape.anchored:
        return abi.Rounds(spacing_ns=spacing_of(shape.anchored, cell))
    if not (isinstance(shape, Exchanges) and (plan := shape.schedule.backend)):
        return None
    return abi.Rounds(
        flags=abi.ROUNDS_BY_CLASS * plan.by_class,
        count=plan.rounds,
        after_us=plan.after_ns // US,
        every_us=plan.every_ns // US,
        request_cells=plan.request_cells,
        delay_us=plan.delay_ns // US,
        cells=plan.cells,
    )


def learning(cell: int) -> Exchanges:
    """Small parts and close cells, so that the log shows the application and not the schedule."""
    return Exchanges(Schedule(default=Timing(spacing_ns=20 * US), cell=cell), learn=True)


def check_rate(rate: int, cell: int) -> None:
    if spacing_of(rate, cell) > MAX_SPACING_NS:
        least = format_rate(rate_of(MAX_SPACING_NS, cell))
        raise ValueError(f"{format_rate(rate)} is too low for cover; choose at least {least}")


def describe(status: abi.TunnelStatus) -> str:
    """The shape that a tunnel runs, in a few words."""
    if status.mode == abi.Mode.COVER:
        down, up = (format_rate(rate_of(ns, status.cell)) for ns in (status.down_ns, status.up_ns))
        bursts = f", in bursts of {format_time(status.burst_us * US)}" if status.burst_us else ""
        return f"cover at {down} down and {up} up{bursts}"
    if status.mode == abi.Mode.VISITS:
        return f"visits of up to {status.part_cells:,} cells"
    if status.mode != abi.Mode.EXCHANGES:
        return "no shape yet"
    if status.flags & abi.SHAPE_LEARN:
        return "learn mode, which hides nothing"
    return f"exchanges on a grid of {format_time(status.grid_us * US)}"
