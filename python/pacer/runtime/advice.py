"""What to tell the operator when a counter rises, or a tunnel does not come up."""

from .. import abi
from ..base.units import format_rate, format_size
from ..config import Client, Key, Peer, Server, shape

HELLOS_BEFORE_ADVICE = 3

_MORE_FLOWS = "start the engine with a larger `flows` setting"
# What to do when a counter rises. Departures are logged whether or not they are here.
CURES = {
    "late_batches": "give the engine a CPU of its own, or a longer `guard`",
    "late_handshakes": "this machine is busy; raise the `answer_delay` setting",
    "hellos_turned_away": "hellos come faster than they can be answered, as in a flood",
    "unknown_classes": "add the class to the schedule",
    "overflows": "raise cells or request_cells",
    "late_indicators": "raise decide",
    "late_writes": "raise delay",
    "late_closes": "raise delay, or let the client close first",
    "renewed_bursts": "a longer burst hides more",
    "added_rounds": "a page has outgrown its class, or a browser was slow; run `pacer cluster`",
    "unnamed_visits": "a page kept talking, or is not in the class map",
    "memory_resets": "raise the `memory` setting",
    "ring_backlogs": "raise the `cells_per_epoch` setting",
    "flows_refused": _MORE_FLOWS,
    "flows_turned_away": _MORE_FLOWS,
    "connections_refused": _MORE_FLOWS,
    "events_dropped": "check the disk that holds the event log",
    "backend_failures": "check that the server behind the tunnel runs, and its address",
    "unknown_services": "check the client's `services`, and the numbers in its `local`",
    "ring_faults": "this is a bug in GPace; please report it",
    "peer_faults": "check that the peer runs a matching version",
}


def _refusal(status: abi.TunnelStatus) -> str:
    rate = format_rate(shape.rate_of(status.spacing_ns, status.cell))
    part = f"its parts have up to {status.part_cells:,} cells"
    reasons = {
        abi.Refusal.CELL: f"its cells have {status.cell} bytes, more than our --cell",
        abi.Refusal.PART: f"{part}, which is past --max-part; raise that to accept it",
        abi.Refusal.RATE: f"it sends at {rate}, which is past --max-rate; raise that to accept it",
        abi.Refusal.MEMORY: f"{part} ({format_size(status.part_cells * status.cell)}); "
        "set --memory to more than twice that",
    }
    return "refused the server: " + reasons.get(status.refusal, "its shape needs a later Pacer")


def on_path(status: abi.TunnelStatus) -> dict[str, str]:
    """What the two ends have found wrong with their path, by the name that status gives it."""
    carried = format_rate(status.path_rate * status.cell * 8)
    narrow = (
        f"passes small packets and drops cells of {status.cell} bytes, so its MTU is too low; "
        "lower the server's --cell, to 1200 if in doubt"
    )
    texts = {
        abi.Trouble.MTU_OUT: f"the path to the peer {narrow}",
        abi.Trouble.MTU_IN: f"the path from the peer {narrow}",
        abi.Trouble.SLOW_OUT: f"the path to the peer can't carry the cover rate, only {carried}",
        abi.Trouble.SLOW_IN: "the path from the peer can't carry the cover rate",
    }
    return {str(flag.name).lower(): text for flag, text in texts.items() if status.trouble & flag}


def _keys_match(server: Server) -> str:
    if isinstance(server.key, Key):
        return f"it has the key in {server.key.path}"
    who = server.key.identity.path if server.key.identity else "anyone, since we have no identity"
    return f"its public key is the one in {server.key.path}, it is not full, and it allows {who}"


def on_tunnel(peer: Peer, status: abi.TunnelStatus, cell: int) -> str | None:
    if isinstance(peer, Client) or status.state == abi.State.UP:
        return None
    if status.trouble & (abi.Trouble.MTU_IN | abi.Trouble.MTU_OUT):
        return "its cells exceed the path's MTU"
    if status.state == abi.State.SILENT:
        return "the server has fallen silent; waiting for it, and shaking hands again"
    if peer.peer.ip.is_unspecified:
        return "its name has no address yet; will keep looking. Check the name, and DNS"
    if status.refusal:
        return _refusal(status)
    if status.unanswered_hellos < HELLOS_BEFORE_ADVICE:
        return None
    return (
        f"no answer from {peer.peer}. A server is silent to strangers, so check that:\n"
        f"  - it is running, and no firewall blocks UDP port {peer.peer.port};\n"
        f"  - {_keys_match(peer)};\n"
        f"  - the path's MTU lets UDP packets of {cell} bytes through "
        "(if not, try --cell 1200 at both ends)."
    )
