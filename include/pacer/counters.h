/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Every counter, declared once. The C structs, the Python view and the metrics come from these
 * lists. Append only: a counter's position is part of the ABI.
 *
 * Each row is X(name, departure, help). A departure is an event that may have let a secret show
 * in the traffic's shape.
 */
#ifndef PACER_COUNTERS_H
#define PACER_COUNTERS_H

#include <pacer/types.h>

/* clang-format off */

/* Kept by the shaper. Public: the provider may see them. */
#define PACER_PUBLIC_COUNTERS(X) \
	X(cells_sent, 0, "Full cells sent, dummies and retransmissions included") \
	X(cells_received, 0, "Full cells received") \
	X(short_cells_sent, 0, "Short cells sent") \
	X(short_cells_received, 0, "Short cells received") \
	X(retransmissions, 0, "Slots sent again") \
	X(probes, 0, "Probe timeouts") \
	X(congestion_events, 0, "Times that a congestion window was reduced") \
	X(junk_packets, 0, "Packets dropped as malformed or unauthenticated") \
	X(replayed_packets, 0, "Packets dropped as replays") \
	X(hellos_sent, 0, "Handshakes begun") \
	X(handshakes, 0, "Handshakes completed") \
	X(rekeys, 0, "Changes of a sending key") \
	X(migrations, 0, "Times that a peer moved to a new address") \
	X(tunnels_lost, 0, "Tunnels that timed out, were displaced or were closed by the peer") \
	X(flows_opened, 0, "Flows opened under exchanges") \
	X(flows_closed, 0, "Flows freed under exchanges") \
	X(exchanges, 0, "Exchanges begun, closing ones aside") \
	X(continuations, 0, "Parts added for bytes that were left over or late") \
	X(bursts, 0, "Steps of burst cover begun") \
	X(full_epochs, 0, "Epochs in which cells were deferred for lack of budget") \
	X(memory_waits, 0, "Parts that waited for their memory") \
	X(batches, 0, "Batches sent") \
	X(late_batches, 1, "Batches that missed their boundary and waited for a later one") \
	X(renewed_bursts, 1, "Bursts that ran for one more step") \
	X(learn_exchanges, 1, "Exchanges in learn mode, which does not hide sizes") \
	X(unknown_classes, 1, "Indicators of a class that the schedule lacks") \
	X(flows_turned_away, 0, "Flows refused with no exchange, far past the limit on flows") \
	X(renewals, 0, "Sessions that were replaced while their flows went on") \
	X(cookies_sent, 0, "Hellos that were sent a cookie, to prove their address with") \
	X(hellos_turned_away, 0, "Hellos dropped because too many were waiting") \
	X(late_handshakes, 1, "Steps of a handshake that were dropped because the tenant was too slow") \
	X(load_waits, 0, "Requests that waited because the server had its schedule's load") \
	X(load_wait_us, 0, "Microseconds that they waited, in all") \
	X(visits, 0, "Visits begun") \
	X(added_rounds, 1, "Rounds added to a visit that outran its class") \
	X(unnamed_visits, 1, "Visits for which the server named no class") \
	X(round_cells, 0, "Slots of rounds between a front end and its backends")

/* Kept by the filler. Secret: for the tenant alone. */
#define PACER_SECRET_COUNTERS(X) \
	X(bytes_sent, 0, "Stream bytes sent, retransmissions aside") \
	X(bytes_received, 0, "Stream bytes received") \
	X(padding_sent, 0, "Bytes of slots that were left as padding, retransmissions aside") \
	X(indicators, 0, "Indicators that came in time") \
	X(slow_writes, 0, "Requests or continuations that went on after a slot of theirs had been padded") \
	X(flows_refused, 0, "Flows reset because the limit on flows was reached") \
	X(flows_cut, 0, "Flows reset because their tunnel was lost or never came up") \
	X(ring_faults, 0, "Flows reset because their ring held impossible values") \
	X(peer_faults, 0, "Flows reset because the peer broke the stream protocol") \
	X(overflows, 1, "Requests or replies that did not fit their class") \
	X(late_indicators, 1, "Indicators that came after decide") \
	X(late_writes, 1, "Times that a server's bytes came after its reply part") \
	X(late_closes, 1, "Times that a server closed after its reply part") \
	X(credit_stalls, 1, "Times that an exchange ran out of credit: a slow reader, or a large overflow") \
	X(memory_resets, 1, "Flows reset because unread bytes had filled the region or kept a ring") \
	X(ring_backlogs, 1, "Epochs in which more rings changed than the budget lets the engine read")

/* Kept by GPace. Secret. */
#define PACER_GUEST_COUNTERS(X) \
	X(connections_accepted, 0, "Connections taken from local clients") \
	X(connections_made, 0, "Connections begun to local servers") \
	X(connections_refused, 0, "Connections reset because the limit on flows was reached") \
	X(connections_reset, 0, "Connections that ended in a reset") \
	X(buffer_waits, 1, "Times that bytes to send waited because the region was full") \
	X(events_dropped, 0, "Events that the log had no room for") \
	X(ignored_indicators, 1, "Indicators for an earlier exchange, or after an exchange's first") \
	X(backend_failures, 0, "Flows reset because no connection could be made to their backend") \
	X(unknown_services, 0, "Flows reset because their client may not use their service") \
	X(local_resets, 0, "Flows reset by the application at this end") \
	X(remote_resets, 0, "Connections reset because the other end or the engine cut their flow")

/* clang-format on */

#define PACER_COUNTER_FIELD(name, departure, help) uint64_t name;

struct pacer_public_counters {
	PACER_PUBLIC_COUNTERS(PACER_COUNTER_FIELD)
};

struct pacer_secret_counters {
	PACER_SECRET_COUNTERS(PACER_COUNTER_FIELD)
};

struct pacer_guest_counters {
	PACER_GUEST_COUNTERS(PACER_COUNTER_FIELD)
};

#endif
