/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Packets before authentication, under the real cipher. An outsider knows every packet of a run,
 * later ones too, and sends altered copies, replays and noise. The run must not change by one
 * packet, and each of the outsider's must be counted as junk or as a replay.
 */
#include "rig.h"
#include "transport/wire.h"

#define RUN_TIME (120 * SIM_MS)
#define GENUINE_MAX 512
#define JUNK_MAX 64

static struct quiet_run {
	size_t count;
	struct sim_packet trace[GENUINE_MAX];
	struct packet packets[GENUINE_MAX];
} quiet_runs[3], *quiet;

static void record(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		   uint64_t index, struct sim_fate *fate)
{
	REQUIRE(quiet->count < GENUINE_MAX);
	quiet->trace[quiet->count] = *packet;
	quiet->packets[quiet->count].length = packet->length;
	memcpy(quiet->packets[quiet->count++].bytes, bytes, packet->length);
}

static void compare(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		    uint64_t index, struct sim_fate *fate)
{
	size_t i = sim->trace_length - 1;

	REQUIRE(i < quiet->count);
	REQUIRE(packet->time == quiet->trace[i].time && packet->port == quiet->trace[i].port);
	REQUIRE(packet->length == quiet->packets[i].length);
	REQUIRE(!memcmp(bytes, quiet->packets[i].bytes, packet->length));
}

static void start(uint8_t mode)
{
	static const struct sim_step client[] = { { SIM_WRITE, 300 }, { SIM_END, 0 } };
	static const struct sim_step server[] = { { SIM_READ, 300 },
						  { SIM_WRITE, 900 },
						  { SIM_END, 0 } };
	static const uint8_t shapes[] = { 0x30, 0x92, 0x93 }; /* exchanges, cover, bursts */
	struct sim_config config = rig_config(&(struct input){ &shapes[mode], 1 });

	config.network.meddle = quiet->count ? compare : record;
	rig.sim = sim_create(&config);
	sim_connect(rig.sim, 0, client, server);
}

/* To deliver a genuine packet early is to be a faster network. A greeting's padding is not signed.
 */
static bool is_early(const uint8_t *bytes, size_t length, enum sim_side to, uint64_t time)
{
	size_t covered = hp_get32(bytes) ? length : HP_GREETING_BYTES + HP_TAG_BYTES;

	for (size_t i = 0; i < quiet->count; i++) {
		if (quiet->trace[i].from != to && quiet->packets[i].length == length &&
		    time <= quiet->trace[i].time + rig.sim->config.network.latency &&
		    !memcmp(bytes, quiet->packets[i].bytes, covered))
			return true;
	}
	return false;
}

static bool send_junk(struct input *input)
{
	static uint8_t bytes[PACER_CELL_MAX + 8];
	size_t model = take_below(input, quiet->count), length = quiet->packets[model].length;
	uint64_t time = take_below(input, RUN_TIME / SIM_MS) * SIM_MS;
	uint8_t choice = take_byte(input);
	enum sim_side to = choice & 1;

	memcpy(bytes, quiet->packets[model].bytes, RIG_CELL_MAX);
	if (choice & 2)
		take_bytes(input, bytes, take_below(input, PACER_SHORT_CELL));
	edit_fields(input, bytes, choice & 4 ? length : PACER_SHORT_CELL, true);
	if (choice & 8)
		length = take_value(input, length) % sizeof(bytes);
	if (is_early(bytes, length, to, time))
		return false;
	sim_inject(rig.sim, to, time, bytes, length);
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	struct input input = { bytes, length };
	uint8_t mode = take_below(&input, COUNT(quiet_runs));
	uint64_t sent = 0, dropped = 0;

	quiet = &quiet_runs[mode];
	if (!quiet->count) {
		start(mode);
		sim_run(rig.sim, RUN_TIME);
		sim_destroy(rig.sim);
	}
	start(mode);
	while (input.left && sent < JUNK_MAX)
		sent += send_junk(&input);
	sim_run(rig.sim, RUN_TIME);
	REQUIRE(rig.sim->trace_length == quiet->count);
	REQUIRE(rig.sim->connections[0]->apps[SIM_CLIENT].delivered == 900);
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		struct pacer_counters counters = sim_counters(rig.sim, side);

		dropped += counters.open.junk_packets + counters.open.replayed_packets;
	}
	REQUIRE(dropped == sent);
	sim_destroy(rig.sim);
	return 0;
}
