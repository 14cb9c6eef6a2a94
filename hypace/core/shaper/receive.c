/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A packet arrives. Until its tag is checked, only its length, SPI and IV are looked at, and
 * nothing changes but a counter.
 */
#include "shaper.h"

static bool is_for(const struct hp_session *session, uint32_t spi)
{
	return session && session->spi_in == (spi & ~HP_SPI_GENERATION);
}

static bool same_host(const uint8_t *a, const uint8_t *b)
{
	return hp_get64(a) == hp_get64(b) &&
	       (hp_has_subnet(a) || hp_get64(a + 8) == hp_get64(b + 8));
}

/* An IPv6 /48 is the least that is routed apart. */
static bool same_site(const uint8_t *a, const uint8_t *b)
{
	return hp_has_subnet(a) ? hp_get64(a) >> 16 == hp_get64(b) >> 16 : same_host(a, b);
}

static struct hp_session *find_session(struct hp_shaper *shaper, const struct hp_path *path,
				       uint32_t spi, struct hp_tunnel **tunnel)
{
	uint32_t index = spi & HP_SPI_TUNNEL;
	struct hp_session *session;

	if (spi & HP_SPI_SET) {
		*tunnel = &shaper->tunnels[index < shaper->env.limits.tunnels ? index : 0];
		session = (*tunnel)->sessions.active;
		if (!is_for(session, spi))
			session = (*tunnel)->sessions.offered;
		return is_for(session, spi) ? session : NULL;
	}
	session = hp_table_find(&shaper->env.spis, spi);
	/* Else a client could turn its cover on an address that has never asked for it. */
	if (!session || (session->server && !same_host(session->host, path->remote.ip)))
		return NULL;
	*tunnel = &shaper->tunnels[session->tunnel];
	return session == (*tunnel)->sessions.leaving ? NULL : session;
}

/* Returns the tunnel that a cell is genuine and new for, with the cell decrypted. */
static struct hp_tunnel *authenticate(struct hp_shaper *shaper, const struct hp_path *path,
				      uint8_t *cell, size_t length)
{
	struct hp_tunnel *tunnel;
	struct hp_session *session = find_session(shaper, path, hp_get32(cell), &tunnel);
	bool fresh;

	if (!session || (length != tunnel->cell && length != PACER_SHORT_CELL)) {
		shaper->env.counters.junk_packets++;
		return NULL;
	}
	if (tunnel->heard_at != shaper->env.now) {
		hp_session_prefetch(&shaper->env, session, false);
		hp_tunnel_prefetch(tunnel);
	}
	fresh = session == tunnel->sessions.offered && !session->continues;
	if (!fresh && hp_window_seen(&tunnel->packets, hp_packet_number(session, cell))) {
		shaper->env.counters.replayed_packets++;
		return NULL;
	}
	if (!hp_open(&shaper->env, session, cell, length)) {
		shaper->env.counters.junk_packets++;
		return NULL;
	}
	if (fresh) {
		shaper->env.counters.tunnels_lost += tunnel->sessions.active != NULL;
		hp_tunnel_down(shaper, tunnel, false);
		tunnel->path = *path;
	}
	if (session == tunnel->sessions.offered)
		hp_tunnel_take_up(shaper, tunnel, session, shaper->env.now - session->made_at);
	hp_tunnel_heard(shaper, tunnel, session);
	return tunnel;
}

static void follow(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const struct hp_path *path)
{
	const struct pacer_address *old = &tunnel->path.remote, *new = &path->remote;
	bool moved = !same_site(old->ip, new->ip);

	/* A new port or address within a site is a NAT's or a border's doing, on the same path. */
	if (moved)
		hp_congestion_reset(&tunnel->transport.path, shaper->env.now);
	shaper->env.counters.migrations += moved || old->port != new->port;
	tunnel->path = *path;
}

/* False leaves the cell unacknowledged, so that it comes again. */
static bool take_slot(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		      const struct hp_header *header, const uint8_t *body)
{
	struct hp_place anywhere = { .tunnel = tunnel->index, .flow = HP_NO_FLOW };
	bool cover = tunnel->terms.mode != PACER_MODE_EXCHANGES;

	if (header->kind == HP_TERMS) {
		hp_tunnel_take_terms(shaper, tunnel, header->flow, body);
	} else if (!tunnel->up) {
		/* No flow has begun, so this is a dummy. Acknowledged, it shows the terms lost. */
		return true;
	} else if (header->kind == HP_COVER && cover) {
		hp_cover_heard(shaper, tunnel, header);
		if (tunnel->terms.usual_spacing_ns && tunnel->rounds.spacing_ns)
			hp_rounds_heard(shaper, tunnel, header->flow);
		hp_filler_take(shaper->filler, anywhere, body);
	} else if (header->kind == HP_REFUSE && !hp_is_server(tunnel)) {
		hp_flow_refused(shaper, tunnel, header->flow);
	} else if (header->kind >= HP_REQUEST && header->kind <= HP_CLOSE && !cover) {
		return hp_exchange_take(shaper, tunnel, header, body);
	} else if (header->kind == HP_PING) {
		hp_tunnel_pinged(shaper, tunnel);
	}
	return true;
}

static void take_full(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const uint8_t *cell)
{
	uint64_t packet = hp_get64(cell + HP_ESP_IV), slot;
	struct hp_header header;

	shaper->env.counters.cells_received++;
	tunnel->cells_received++;
	hp_health_full_cell(shaper, tunnel);
	hp_wire_read_header(cell, &header);
	slot = hp_expand(header.slot, tunnel->slots.top);
	if (slot >= tunnel->slots.top + HP_WINDOW)
		return;
	if (!hp_window_seen(&tunnel->slots, slot)) {
		if (!take_slot(shaper, tunnel, &header, cell + HP_BODY))
			return;
		hp_window_mark(&tunnel->slots, slot);
	}
	hp_flight_owe_ack(shaper, tunnel, packet == tunnel->packets.top);
	hp_window_mark(&tunnel->packets, packet);
}

static void take_short(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const uint8_t *cell,
		       bool newest)
{
	shaper->env.counters.short_cells_received++;
	hp_window_mark(&tunnel->packets, hp_get64(cell + HP_ESP_IV));
	if (cell[HP_KIND] == HP_GOODBYE) {
		shaper->env.counters.tunnels_lost++;
		hp_tunnel_down(shaper, tunnel, false);
	} else if (newest) {
		hp_health_hear(shaper, tunnel, cell[HP_FLAGS]);
		if (tunnel->up)
			hp_filler_take_credit(shaper->filler, tunnel->index, cell + HP_CREDIT);
	}
}

void hp_packet_take(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
		    size_t length)
{
	bool is_short = length == PACER_SHORT_CELL, newest;
	struct hp_tunnel *tunnel;
	struct hp_ack ack;

	if (length < PACER_SHORT_CELL || length > PACER_CELL_MAX || length % 4) {
		shaper->env.counters.junk_packets++;
		return;
	}
	if (!hp_get32(packet)) {
		if (hp_is_envelope(packet))
			hp_gate_take(shaper, path, packet, length);
		else
			hp_greeting_read(shaper, path, packet, length);
		return;
	}
	tunnel = authenticate(shaper, path, packet, length);
	if (!tunnel)
		return;
	newest = hp_get64(packet + HP_ESP_IV) >= tunnel->packets.top;
	if (newest && hp_is_server(tunnel))
		follow(shaper, tunnel, path);
	hp_wire_read_ack(packet, is_short, tunnel->sessions.active->next_packet, &ack);
	hp_flight_ack(shaper, tunnel, &ack);
	if (is_short)
		take_short(shaper, tunnel, packet, newest);
	else
		take_full(shaper, tunnel, packet);
}
