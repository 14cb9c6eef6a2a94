// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* usage: record FIRST_SEED COUNT. This half records the scenarios, the epochs and the rings. */
#include "record.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scenario.h"

static struct scenario scenario;
static bool stopped;
static struct pacer_ring last[2][SCENARIO_CONNECTIONS];
static uint64_t last_epoch[2];

void record_line(const char *word, const uint64_t *numbers, size_t count)
{
	if (stopped)
		return;
	fputs(word, stdout);
	while (count--)
		printf(" %llu", (unsigned long long)*numbers++);
	putchar('\n');
}

void record_stop(void)
{
	stopped = true;
}

static enum sim_side enter(const struct hp_engine *engine, uint64_t epoch)
{
	enum sim_side side = engine == scenario.sim->nodes[SIM_SERVER].engine;

	if (epoch != last_epoch[side])
		SAY("epoch", side, epoch * scenario.config.epoch_ns[side]);
	last_epoch[side] = epoch;
	return side;
}

/* A ring's service is the index of its connection. */
static void record_rings(enum sim_side side)
{
	const struct pacer_region *region = scenario.sim->nodes[side].region;
	const struct pacer_ring *ring = region->rings + side * scenario.config.limits[side].flows;
	unsigned int i;

	for (i = 0; i < scenario.config.limits[side].flows; i++, ring++) {
		const struct pacer_ring_guest *guest = &ring->guest;
		const struct pacer_ring_engine *engine = &ring->engine;
		struct pacer_ring_guest *wrote = &last[side][guest->service].guest;
		struct pacer_ring_engine *gave = &last[side][engine->service].engine;

		if (guest->generation &&
		    (!wrote->generation || wrote->tx_head != guest->tx_head ||
		     wrote->flags != guest->flags || wrote->indicator != guest->indicator)) {
			SAY("written", guest->service, guest->tx_head,
			    guest->flags & PACER_RING_FIN, guest->indicator >> 32,
			    (uint32_t)guest->indicator);
			*wrote = *guest;
		}
		if (engine->generation &&
		    (gave->rx_head != engine->rx_head || gave->flags != engine->flags)) {
			SAY("released", engine->service, engine->rx_head,
			    engine->flags & PACER_RING_FIN);
			*gave = *engine;
		}
	}
}

__typeof__(hp_receive) __wrap_hp_receive, __real_hp_receive;
__typeof__(hp_prepare) __wrap_hp_prepare, __real_hp_prepare;
__typeof__(hp_finish) __wrap_hp_finish, __real_hp_finish;

void __wrap_hp_receive(struct hp_engine *engine, uint64_t epoch, const struct hp_path *path,
		       uint8_t *packet, size_t length)
{
	/* The model takes what came during a stall when that ends. */
	enter(engine, scenario.sim->now / scenario.config.epoch_ns[SIM_CLIENT]);
	__real_hp_receive(engine, epoch, path, packet, length);
}

unsigned int __wrap_hp_prepare(struct hp_engine *engine, uint64_t epoch, struct hp_packet *packets,
			       uint8_t *buffer)
{
	record_rings(enter(engine, epoch));
	return __real_hp_prepare(engine, epoch, packets, buffer);
}

bool __wrap_hp_finish(struct hp_engine *engine, uint64_t epoch)
{
	bool wake = __real_hp_finish(engine, epoch);

	record_rings(enter(engine, epoch));
	SAY("finish", wake);
	return wake;
}

static void record_timing(const struct pacer_timing *timing)
{
	SAY("timing", timing->request_cells, timing->decide_us * SIM_US, timing->delay_us * SIM_US,
	    timing->cells, timing->spacing_ns);
}

static void record_scenario(uint64_t seed)
{
	const struct sim_config *config = &scenario.config;
	const struct pacer_shape *shape = &config->shape;
	unsigned int i;

	scenario_draw(&scenario, seed, false);
	memset(last, 0, sizeof(last));
	memset(last_epoch, 0, sizeof(last_epoch));
	SAY("scenario", seed, scenario.connections, config->epoch_ns[SIM_CLIENT],
	    shape->grid_us * SIM_US, config->limits[SIM_SERVER].cell - PACER_CELL_OVERHEAD,
	    scenario.stalled, scenario.stall_from, scenario.stall_until);
	if (shape->mode == PACER_MODE_COVER) {
		SAY("cover", shape->up_ns, shape->down_ns, shape->burst_us * SIM_US);
	} else if (shape->mode == PACER_MODE_VISITS) {
		SAY("visits", shape->max_part, shape->burst_us * SIM_US,
		    config->peer.keepalive_ms * SIM_MS / 8 * 7);
		record_timing(&shape->usual);
	} else {
		SAY("exchanges", shape->max_part, config->load.running, config->load.interval_ns);
		record_timing(&shape->first);
		record_timing(&shape->usual);
	}
	for (i = 0; i < config->class_count; i++)
		SAY("class", config->classes[i].id, config->classes[i].delay_us * SIM_US,
		    config->classes[i].cells, config->classes[i].spacing_ns);
	scenario_run(&scenario);
	stopped = false;
	SAY("end", seed);
}

int main(int argc, char **argv)
{
	uint64_t seed, end;

	if (argc != 3) {
		fputs("usage: record FIRST_SEED COUNT\n", stderr);
		return 2;
	}
	seed = strtoull(argv[1], NULL, 10);
	for (end = seed + strtoull(argv[2], NULL, 10); seed < end; seed++)
		record_scenario(seed);
	return fflush(stdout) != 0;
}
