// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tenant.h"

#include <string.h>

#include "crypto.h"
#include "handshake/desk.h"
#include "text.h"
#include "tunnel.h"

#define FLOWS 512
#define POOL_BLOCKS 25600 /* twice the largest part. Only what is in use takes memory. */
#define CELLS_PER_EPOCH 256
#define IN_FLIGHT 8192
#define LETTERS 16
#define WAIT_MS 20000

static struct gp_core *gp;
static struct hs_identity identity;
static struct hs_party party = { .identity = &identity, .policy = HS_KEM_PREFERRED };
static struct hs_desk desk;
static struct hp_list waiting;
static uv_async_t bell;

static long flow_read(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	struct end *end = flow->socket;

	return end->ops->read(end, spans, count);
}

static long flow_write(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	struct end *end = flow->socket;

	return end->ops->write(end, spans, count);
}

static bool flow_connect(void *host, struct gp_flow *flow)
{
	return false;
}

static void flow_shutdown(void *host, struct gp_flow *flow)
{
	struct end *end = flow->socket;

	end->ops->shutdown(end);
}

static void flow_close(void *host, struct gp_flow *flow, bool reset)
{
	struct end *end = flow->socket;

	end->flow = NULL;
	end->ops->close(end, reset);
}

static const struct gp_ops ops = { flow_read, flow_write, flow_connect, flow_shutdown, flow_close };

static void rung(uv_async_t *unused)
{
	while (hs_desk_take(&desk)) {
		if (desk.letter.kind == PACER_LETTER_CALL)
			hs_desk_call(&desk, &party);
		else if (desk.letter.kind == PACER_LETTER_ANSWER)
			hs_desk_read_answer(&desk, &party);
	}
	gp_service(gp);
	tunnel_poll();
}

void tenant_start(const struct invitation *invitation)
{
	const struct pacer_limits limits = {
		.version = PACER_ABI_VERSION,
		.cell = invitation->cell,
		.cells_per_epoch = CELLS_PER_EPOCH,
		.tunnels = 1,
		.flows = FLOWS,
		.tx_blocks = POOL_BLOCKS,
		.rx_blocks = POOL_BLOCKS,
		.in_flight = IN_FLIGHT,
		.letters = LETTERS,
	};
	uint8_t *region = allocate(pacer_region_size(&limits) + PACER_BLOCK), key[HS_KEY];

	region += -(uintptr_t)region % PACER_BLOCK;
	gp = gp_create(allocate(gp_size(&limits)), region, &limits, &ops, NULL);
	desk.mailbox = (void *)(region + pacer_mailbox_offset(&limits));
	desk.limits = limits;

	draw_random(key, sizeof(key));
	hs_identity_init(&identity, invitation->has_identity ? invitation->identity : key);
	draw_random(&party.device, sizeof(party.device));
	memcpy(party.server, invitation->server, HS_KEY);
	memcpy(party.preshared, invitation->preshared, HS_KEY);
	hs_envelope_key(party.server, key);
	uv_async_init(uv_default_loop(), &bell, rung);
	engine_start(&limits, region, key, &bell);
}

void tenant_stop(void)
{
	engine_stop();
	gp_destroy(gp);
}

void tenant_open(struct end *end)
{
	end->deadline = uv_now(uv_default_loop()) + WAIT_MS;
	hp_append(&waiting, &end->waiting);
	tunnel_want();
}

void tenant_admit(bool up, bool coming)
{
	struct end *end;

	while ((end = hp_first(&waiting, struct end, waiting)) &&
	       (up || !coming || uv_now(uv_default_loop()) >= end->deadline)) {
		hp_unlink(&end->waiting);
		end->flow = up ? gp_accept(gp, 0, end->service, end) : NULL;
		if (end->flow)
			end->ops->opened(end);
		else
			end->ops->refused(end,
					  up ? "Too many connections are open; close some pages."
					     : tunnel_status().sentence);
	}
}

void tenant_ready(struct end *end, unsigned int events)
{
	if (end->flow)
		gp_ready(gp, end->flow, events);
}
