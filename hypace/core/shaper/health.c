/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What is wrong with a path, as both ends should report it.
 *
 * An end whose full cells go unacknowledged asks in short ones. A peer that hears those and no full
 * ones echoes, which shows that the path drops cells for their size. An end whose cover keeps being
 * shifted knows that the path can't carry it. Each tells the other in the flags of its short cells.
 */
#include "shaper.h"

#define ECHOES 2
#define SLOW_SECONDS 3
#define SLOW_SHARE 33 /* a second is slow if cover was shifted by more than one part in this */

static bool narrow(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	return tunnel->health.echoes == ECHOES && hp_tunnel_silent(shaper, tunnel);
}

static void say(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t flag)
{
	tunnel->health.to_say |= flag;
	hp_append(&shaper->acking, &tunnel->acking);
}

void hp_health_tick(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_health *health = &tunnel->health;
	uint64_t time = shaper->env.now - health->shifts_from;

	if (hp_tunnel_silent(shaper, tunnel))
		say(shaper, tunnel, HP_ASK);
	if (time < HP_SECOND)
		return;
	if (health->shifted_ns * SLOW_SHARE > time)
		health->slow_seconds = hp_min(health->slow_seconds + 1, SLOW_SECONDS);
	else
		health->slow_seconds = 0;
	health->shifted_ns = 0;
	health->shifts_from = shaper->env.now;
}

uint8_t hp_health_say(const struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	uint8_t flags = tunnel->health.to_say;

	tunnel->health.to_say = 0;
	return flags | (narrow(shaper, tunnel) ? HP_NARROW : 0) |
	       (tunnel->health.slow_seconds == SLOW_SECONDS ? HP_SLOWED : 0);
}

void hp_health_hear(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t flags)
{
	struct hp_health *health = &tunnel->health;

	health->peer_says = flags;
	if (flags & HP_ASK && shaper->env.now - health->full_at >= HP_SILENCE)
		say(shaper, tunnel, HP_ECHO);
	if (flags & HP_ECHO && hp_tunnel_silent(shaper, tunnel))
		health->echoes = hp_min(health->echoes + 1, ECHOES);
}

void hp_health_full_cell(const struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	tunnel->health.full_at = shaper->env.now;
	tunnel->health.peer_says &= ~HP_NARROW;
}

uint32_t hp_health_trouble(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	const struct hp_health *health = &tunnel->health;

	if (!tunnel->sessions.active)
		return 0;
	return (narrow(shaper, tunnel) ? PACER_TROUBLE_MTU_OUT : 0) |
	       (health->peer_says & HP_NARROW ? PACER_TROUBLE_MTU_IN : 0) |
	       (health->slow_seconds == SLOW_SECONDS ? PACER_TROUBLE_SLOW_OUT : 0) |
	       (health->peer_says & HP_SLOWED ? PACER_TROUBLE_SLOW_IN : 0);
}
