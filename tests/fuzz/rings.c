/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The engine's side of the rings: a tenant writes what it likes in its region, the engine's half
 * included. GPace is cut off at the first such write, since it is the scribbler's to replace.
 */
#include "rig.h"

static struct pacer_region deaf[2];

static void cut_off_gpace(struct sim_node *node)
{
	node->gpace->region = &deaf[node->side];
	for (size_t i = 0; i < rig.sim->connection_count; i++)
		rig.sim->connections[i]->apps[node->side].flow = NULL;
	rig.lied = true;
}

/* Does what GPace would for a write, so that the bytes are really there. */
static void write_bytes(struct input *input, struct sim_node *node, struct pacer_ring *ring)
{
	uint64_t length = take_below(input, 1 << 16);

	for (uint64_t done = 0; done < length + PACER_BLOCK; done += PACER_BLOCK)
		pacer_map(&node->gpace->tx, ring->guest.tx_tables, ring->guest.tx_head + done,
			  false);
	ring->guest.tx_head += length;
}

static void step(struct input *input)
{
	struct sim_node *node = &rig.sim->nodes[take_below(input, 2)];
	const struct pacer_limits *limits = &rig.sim->config.limits[node->side];
	struct pacer_region *region = node->region;
	uint32_t index = take_below(input, 2 * limits->flows);
	struct pacer_ring *ring = &region->rings[index];
	uint8_t *blocks = (uint8_t *)region + pacer_tx_offset(limits);

	cut_off_gpace(node);
	switch (take_below(input, 10)) {
	case 0:
		edit_fields(input, ring, sizeof(*ring), false);
		break;
	case 1: /* any block may be a table */
		blocks += (size_t)take_below(input, limits->tx_blocks + limits->rx_blocks) *
			  PACER_BLOCK;
		edit_fields(input, blocks, 128, false);
		break;
	case 2:
		memset(&region->to_engine, take_byte(input), sizeof(region->to_engine));
		break;
	case 3:
		ring->guest.generation = ring->engine.generation + take_below(input, 2);
		ring->guest.flags = take_below(input, 8);
		break;
	case 4:
		write_bytes(input, node, ring);
		break;
	case 5:
		ring->guest.rx_consumed = take_value(input, ring->engine.rx_head);
		break;
	case 6:
		ring->guest.indicator = take_value(input, ring->engine.exchange) << 32;
		ring->guest.indicator |= take_below(input, 5);
		break;
	default:
		edit_fields(input, &ring->guest, offsetof(struct pacer_ring_guest, reserved),
			    false);
	}
	pacer_kick(&region->to_engine, index);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	rig_run(&(struct target){ .step = step, .scribbles = true }, bytes, length);
	return 0;
}
