"""Sizes a tenant's reservation to its configuration, and checks that a configuration fits one."""

from math import ceil

from .. import abi
from ..base.units import SECOND, format_size, format_time
from ..config import Config
from ..config.shape import Cover, spacing_of

MIB = 1 << 20
# Cells stay unacknowledged for a round trip, and this is a long one.
FLIGHT_NS = SECOND // 4
# A letter waits for 100 ms, so a server takes 2,560 hellos a second.
SERVER_LETTERS, CLIENT_LETTERS = 256, 64


def _largest_part(config: Config) -> int:
    """In cells."""
    cells = [0, *(each.most_cells() for each in config.page_loads)]
    for schedule in config.schedules:
        cells += [schedule.max_part, *(reply.cells for reply in schedule.classes.values())]
        for timing in (schedule.default, schedule.opening):
            cells += [timing.request_cells, timing.cells]
    return max(cells)


def pool_for(cells: int, cell: int) -> int:
    """The bytes that a pool needs for a part: running parts may reserve half of it."""
    return 2 * (cells * cell + abi.PART_SLACK + abi.BLOCK)


def _cover_cells(config: Config, epoch_ns: int) -> tuple[float, float]:
    """Cells an epoch: of the fastest cover, and of all that could run at once."""
    rates = {
        name: epoch_ns / spacing_of(max(shape.down, shape.up) + shape.anchored, config.cell)
        for name, shape in config.shapes.items()
        if isinstance(shape, Cover)
    }
    total = sum(rates.get(client.shape, 0) for client in config.clients)
    return max(rates.values(), default=0), total


def _visitor_cells(config: Config, epoch_ns: int, tunnels: int) -> float:
    """Cells an epoch, of the cover of clients with identities."""
    if not config.host:
        return 0
    shapes = [config.shapes[group.shape] for group in config.host.groups]
    fastest = max(
        (each.down + each.anchored for each in shapes if isinstance(each, Cover)), default=0
    )
    total = min(fastest * tunnels, config.host.total_rate or max(10**9, 2 * fastest))
    return epoch_ns / spacing_of(total, config.cell) if total else 0


def _most_cells(config: Config, epoch_ns: int) -> int:
    """Cover is capped by turning tunnels away, but exchanges only by the engine's budget."""
    host = config.host
    if host and host.total_rate and (config.schedules or config.page_loads):
        return max(
            2, min(epoch_ns // spacing_of(host.total_rate, config.cell), abi.CELLS_PER_EPOCH_MAX)
        )
    return abi.CELLS_PER_EPOCH_MAX


def _classes(config: Config) -> int:
    """A round of a visit takes the room of two."""
    rounds = sum(len(rounds) for each in config.page_loads for rounds in each.classes.values())
    return sum(len(schedule.classes) for schedule in config.schedules) + 2 * rounds


def size(config: Config, epoch_ns: int, private: bool, sparse: bool = True) -> abi.Limits:
    """Leave room for reloads, and on a client for whatever its server will ask.

    A private engine's unused memory and budget cost nothing, so it gets plenty of both. The
    module's region is the exception: it is not sparse, and all of it takes memory.
    """
    engine, peers = config.engine, len(config.peers)
    # Each tunnel has a share of the memory, so many spare ones are free only where that is.
    spare = 8 if not private else 1024 if sparse and not engine.memory else 64
    tunnels = engine.tunnels or 2 * peers + (spare if config.listen else 0)
    classes = 2 * _classes(config) + ((65536 if private else 1024) if config.listen else 0)

    pool = max(
        ((256 if sparse else 64) if private else 16) * MIB,
        (4 if private else 2) * pool_for(_largest_part(config), config.cell),
        tunnels * (MIB if private and sparse else MIB // 4),  # each has an equal share
    )
    blocks = min(ceil((engine.memory or pool) / abi.BLOCK), abi.BLOCKS_MAX)

    # Short cells and retransmissions share the budget with the cover itself.
    cover = max(_cover_cells(config, epoch_ns)) + _visitor_cells(config, epoch_ns, tunnels)
    cells = ceil(1.25 * cover) + min(tunnels if config.host else peers, 256) + 2
    cells = max(cells, (1024 if config.servers else 256) if private else 64)
    cells = engine.cells_per_epoch or min(cells, _most_cells(config, epoch_ns))
    in_flight = min(cells * FLIGHT_NS // epoch_ns, 65536) + 32 * tunnels

    return abi.Limits(
        version=abi.ABI_VERSION,
        cell=config.cell,
        cells_per_epoch=cells,
        tunnels=min(tunnels, abi.TUNNELS_MAX),
        flows=engine.flows or (4096 if private else 256),
        classes=min(classes, abi.CLASSES_MAX) if engine.classes is None else engine.classes,
        tx_blocks=blocks,
        rx_blocks=blocks,
        in_flight=min(in_flight, abi.IN_FLIGHT_MAX),
        letters=config.has_identities and (SERVER_LETTERS if config.host else CLIENT_LETTERS),
    )


def check(config: Config, limits: abi.Limits, epoch_ns: int) -> None:
    for key, count in (("tunnels", len(config.peers)), ("classes", _classes(config))):
        if count > (limit := getattr(limits, key)):
            raise config.error(
                f"{count:,} {key} are past the engine's limit of {limit:,}; "
                f"start it with a larger `{key}` setting"
            )
    if config.has_identities and not limits.letters:
        raise config.error("the first identity can't be added while Pacer runs; restart it")
    part = _largest_part(config)
    if (pool := pool_for(part, limits.cell)) > limits.tx_blocks * abi.BLOCK:
        raise config.error(
            f"a part of {part:,} cells needs {format_size(pool)} of memory each way; start the "
            "engine with a larger `memory` setting, or lower max_part and the largest class"
        )
    if (cells := ceil(_cover_cells(config, epoch_ns)[0])) >= limits.cells_per_epoch:
        raise config.error(
            f"cover at that rate takes {cells:,} cells in each epoch of {format_time(epoch_ns)}, "
            f"and the engine's limit is {limits.cells_per_epoch:,}; lower the rate, or start it "
            f"with a larger `cells_per_epoch` setting (at most {abi.CELLS_PER_EPOCH_MAX})"
        )
