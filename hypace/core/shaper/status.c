/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The public part of what a tenant is told about a tunnel. */
#include "shaper.h"

static uint32_t state_of(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	if (!tunnel->sessions.active)
		return tunnel->role ? PACER_STATE_DOWN : PACER_STATE_UNUSED;
	if (!tunnel->up)
		return PACER_STATE_JOINING;
	if (hp_tunnel_silent(shaper, tunnel) ||
	    hp_health_trouble(shaper, tunnel) & PACER_TROUBLE_MTU_IN)
		return PACER_STATE_SILENT;
	return PACER_STATE_UP;
}

void hp_tunnel_status(const struct hp_shaper *shaper, struct pacer_tunnel_status *status)
{
	const struct hp_tunnel *tunnel = &shaper->tunnels[status->tunnel];
	const struct hp_terms *terms = hp_is_server(tunnel)
					       ? &shaper->live->shapes[tunnel->peer.shape].terms
					       : &tunnel->terms;

	*status = (struct pacer_tunnel_status){
		.tunnel = tunnel->index,
		.role = tunnel->role,
		.state = state_of(shaper, tunnel),
		.refusal = tunnel->refusal,
		.peer = tunnel->path.remote,
		.unanswered_hellos = tunnel->hellos,
		.cell = tunnel->cell,
		.mode = terms->mode,
		.flags = terms->flags,
		.grid_us = terms->grid_us,
		.request_cells = hp_terms_request_cells(terms),
		.part_cells = hp_terms_part_cells(terms),
		.spacing_ns = terms->closest_ns,
		.down_ns = terms->down_ns,
		.up_ns = terms->up_ns,
		.burst_us = terms->burst_us,
		.rtt_us = tunnel->transport.rtt / HP_US,
		.window = tunnel->transport.path.window,
		.cells_sent = tunnel->cells_sent,
		.cells_received = tunnel->cells_received,
		.trouble = hp_health_trouble(shaper, tunnel),
		.path_rate = tunnel->transport.path.rate,
	};
}
