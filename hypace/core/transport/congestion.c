/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The model is the path's rate and its least round trip. It leaves the draft in three ways.
 *
 * - A schedule is already a pace, and must hold exactly where the path can carry it. So Startup is
 *   a state to stay in and to come back to, and only a path that is full is probed and drained.
 * - Loss means congestion when it comes with a queue, or is heavy. The draft's 2% alone would
 *   starve a tunnel on a lossy link.
 * - Hosts stall, at either end. A free-running window leaves room for the slots that then fall due.
 */
#include "congestion.h"
#include "window.h"

#define INITIAL_WINDOW 10
#define LEAST_WINDOW 4
#define COLLAPSED_WINDOW 2
#define RATE_MAX 100000000
#define LEAST_ROUND (10 * HP_MS)
#define STALL (100 * HP_MS)
#define MIN_RTT_LIFE (10 * HP_SECOND)
#define PROBE_RTT_TIME (200 * HP_MS)
#define LUMP_LIFE (500 * HP_MS)
#define PLATEAU_ROUNDS 3
#define CRUISE_ROUNDS 6
#define UNDO_LOSSES_MAX 4

/* In percent. */
#define STARTUP_GAIN 277
#define DRAIN_GAIN 50
#define UP_GAIN 125
#define DOWN_GAIN 75
#define GROWTH 115
#define BETA 70
#define QUEUE_LOSS 2
#define HEAVY_LOSS 15
#define HEAVY_LOSSES_LEAST 6

static uint64_t cells_in(const struct hp_congestion *path, uint64_t time)
{
	return path->rate * hp_min(time, 10 * HP_SECOND) / HP_SECOND;
}

static void enter(struct hp_congestion *path, enum hp_congestion_state state, uint64_t now)
{
	path->state = state;
	path->state_at = now;
	path->rounds = 0;
	if (state == HP_PROBE_UP || state == HP_FREE_RUNNING)
		path->plateau = path->rate;
}

static void begin_round(struct hp_congestion *path, uint64_t now)
{
	path->round = (struct hp_round){
		.began_at = now,
		.delivered_before = path->delivered,
		.least_rtt = HP_NEVER,
	};
}

void hp_congestion_reset(struct hp_congestion *path, uint64_t now)
{
	*path = (struct hp_congestion){
		.window = INITIAL_WINDOW,
		.in_flight = path->in_flight,
		.delivered = path->delivered,
		.delivered_at = now,
		.first_sent_at = now,
		.held_at = HP_NEVER,
		.min_rtt = HP_NEVER,
		.reduced_at = now,
	};
	begin_round(path, now);
}

void hp_congestion_collapse(struct hp_congestion *path, uint64_t now)
{
	hp_congestion_reset(path, now);
	path->window = COLLAPSED_WINDOW;
}

uint32_t hp_congestion_room(struct hp_congestion *path, const struct hp_env *env, uint64_t due)
{
	uint32_t room = path->window - hp_min(path->in_flight, path->window);
	uint64_t now = env->now, late = hp_min(now - hp_min(due, now), STALL);

	/* The pace does not save up for an idle sender, but a late host makes up what it missed. */
	path->pace_at =
		hp_max(path->pace_at, now - hp_min(now, hp_max(late, env->host.epoch_ns - 1)));
	if (!path->spacing_ns)
		return room;
	return path->pace_at > now ? 0 : hp_min(room, (now - path->pace_at) / path->spacing_ns + 1);
}

static void end_hold(struct hp_congestion *path, uint64_t now)
{
	if (path->held_at != HP_NEVER)
		path->round.held_ns += now - hp_max(path->held_at, path->round.began_at);
}

void hp_congestion_sent(struct hp_congestion *path, const struct hp_env *env,
			struct hp_stamp *stamp)
{
	if (!path->in_flight++)
		path->first_sent_at = path->delivered_at = env->now;
	*stamp = (struct hp_stamp){ env->now, path->first_sent_at, path->delivered_at,
				    path->delivered };
	end_hold(path, env->now);
	path->held_at = HP_NEVER;
	path->pace_at += path->spacing_ns;
}

uint64_t hp_congestion_hold(struct hp_congestion *path, uint64_t now)
{
	path->held_at = hp_min(path->held_at, now);
	return path->in_flight < path->window ? path->pace_at : HP_NEVER;
}

static void cap_rates(struct hp_congestion *path, uint32_t most)
{
	unsigned int i;

	path->rate = 0;
	for (i = 0; i < HP_RATE_ROUNDS; i++) {
		path->rates[i] = hp_min(path->rates[i], most);
		path->rate = hp_max(path->rate, path->rates[i]);
	}
}

static void raise_rate(struct hp_congestion *path, uint32_t rate)
{
	path->rates[path->newest] = hp_max(path->rates[path->newest], rate);
	path->rate = hp_max(path->rate, rate);
}

/* A round in which the path was the limit says what it can carry, and the oldest such is dropped.
 */
static void age_rates(struct hp_congestion *path)
{
	path->newest = (path->newest + 1) % HP_RATE_ROUNDS;
	path->rates[path->newest] = 0;
	cap_rates(path, RATE_MAX);
}

static void reduce(struct hp_congestion *path, struct hp_env *env)
{
	/* A sender that ran free may remember a rate that the path had long ago. */
	uint64_t least = path->state == HP_FREE_RUNNING ? 0 : (uint64_t)path->rate * BETA / 100;

	path->undo_rate = path->rate;
	path->undo_losses = hp_min((path->round.lost + 1) / 2, UNDO_LOSSES_MAX);
	path->reduced_at = env->now;
	cap_rates(path, hp_max(path->round.rate, least));
	env->counters.congestion_events++;
}

static bool has_grown(const struct hp_congestion *path)
{
	return path->rate * 100ull >= (uint64_t)path->plateau * GROWTH;
}

static void next_state(struct hp_congestion *path, uint64_t now, bool hindered, bool queue,
		       bool congested)
{
	path->rounds++;
	switch (path->state) {
	case HP_FREE_RUNNING:
		if (!hindered || has_grown(path))
			enter(path, HP_FREE_RUNNING, now);
		if (congested || path->rounds == PLATEAU_ROUNDS)
			enter(path, HP_DRAIN, now);
		break;
	case HP_PROBE_UP:
		enter(path, hindered || queue ? HP_PROBE_DOWN : HP_FREE_RUNNING, now);
		break;
	case HP_CRUISE:
		/* What the last probe sent is heard of only now. */
		if (!congested && (has_grown(path) || path->rounds >= CRUISE_ROUNDS))
			enter(path, HP_PROBE_UP, now);
		break;
	case HP_PROBE_RTT:
		if (path->rounds > 1 && now - path->state_at >= PROBE_RTT_TIME) {
			path->min_rtt_at = now;
			enter(path, HP_CRUISE, now);
		}
		break;
	default:
		break;
	}
}

static void end_round(struct hp_congestion *path, struct hp_env *env)
{
	const struct hp_round *round = &path->round;
	uint64_t lost = 100ull * round->lost;
	uint64_t sent = path->delivered - round->delivered_before + round->lost;
	bool queue = round->least_rtt > path->min_rtt * 5 / 4 + 2 * env->host.epoch_ns;
	bool congested = (queue && lost > sent * QUEUE_LOSS) ||
			 (round->lost >= HEAVY_LOSSES_LEAST && lost > sent * HEAVY_LOSS);
	bool hindered;

	end_hold(path, env->now);
	hindered = congested || 2 * round->held_ns >= env->now - round->began_at ||
		   round->least_rtt > 2 * path->min_rtt + STALL;
	if (congested)
		reduce(path, env);
	next_state(path, env->now, hindered, queue, congested);
	if (hindered && path->state != HP_PROBE_RTT)
		age_rates(path);
	begin_round(path, env->now);
}

static void sample_rate(struct hp_congestion *path, const struct hp_env *env,
			const struct hp_stamp *stamp)
{
	/* Acknowledgements that come in a lump can't show more than was sent. */
	uint64_t time =
		hp_max(stamp->sent_at - stamp->first_sent_at, env->now - stamp->delivered_at);
	uint64_t rate = hp_min(path->delivered - stamp->delivered, RATE_MAX) * HP_SECOND /
			hp_max(time, env->host.epoch_ns);

	rate = hp_min(hp_max(rate, 1), RATE_MAX);
	path->round.rate = hp_max(path->round.rate, rate);
	raise_rate(path, rate);
}

static void sample_rtt(struct hp_congestion *path, uint64_t now, uint64_t rtt)
{
	bool stale = now - path->min_rtt_at > MIN_RTT_LIFE && path->state != HP_PROBE_RTT;

	path->round.least_rtt = hp_min(path->round.least_rtt, rtt);
	if (rtt > path->min_rtt && !stale)
		return;
	if (rtt > path->min_rtt && path->state != HP_FREE_RUNNING)
		enter(path, HP_PROBE_RTT, now);
	path->min_rtt = rtt;
	path->min_rtt_at = now;
}

static void sample_lump(struct hp_congestion *path, uint64_t now, uint32_t count)
{
	struct hp_lumps *lumps = &path->lumps;
	uint64_t expected = cells_in(path, now - lumps->began_at);

	if (lumps->acked <= expected) {
		lumps->began_at = now;
		lumps->acked = expected = 0;
	}
	if (now - lumps->turned_at >= LUMP_LIFE) {
		lumps->turned_at = now;
		lumps->excess[1] = lumps->excess[0];
		lumps->excess[0] = 0;
	}
	lumps->acked += count;
	lumps->excess[0] =
		hp_max(lumps->excess[0], hp_min(lumps->acked - expected, cells_in(path, STALL)));
}

static void set_controls(struct hp_congestion *path, uint32_t count)
{
	static const uint16_t gains[] = {
		[HP_FREE_RUNNING] = STARTUP_GAIN, [HP_DRAIN] = DRAIN_GAIN, [HP_PROBE_UP] = UP_GAIN,
		[HP_PROBE_DOWN] = DOWN_GAIN,	  [HP_CRUISE] = 100,	   [HP_PROBE_RTT] = 100,
	};
	uint64_t rtt = path->min_rtt, target;

	if (path->state == HP_FREE_RUNNING)
		target = hp_max(cells_in(path, 2 * rtt + STALL), INITIAL_WINDOW);
	else if (path->state == HP_PROBE_RTT)
		target = cells_in(path, rtt / 2);
	else
		target = cells_in(path, rtt + hp_max(rtt, LEAST_ROUND)) +
			 hp_max(path->lumps.excess[0], path->lumps.excess[1]);
	target = hp_min(hp_max(target, LEAST_WINDOW), HP_WINDOW);
	/* The first few samples are of too few packets to bound anything. */
	if (path->delivered <= INITIAL_WINDOW)
		target = path->held_at == HP_NEVER ? path->window : HP_WINDOW;
	path->window = hp_min(path->window + count, target);
	if (path->spacing_ns || path->state != HP_FREE_RUNNING)
		path->spacing_ns = hp_min(
			100 * HP_SECOND / hp_max((uint64_t)path->rate * gains[path->state], 1),
			HP_SECOND / LEAST_WINDOW);
}

void hp_congestion_acked(struct hp_congestion *path, struct hp_env *env, uint32_t count,
			 const struct hp_stamp *stamp)
{
	uint64_t now = env->now;

	path->in_flight -= count;
	path->delivered += count;
	path->delivered_at = now;
	path->first_sent_at = hp_max(path->first_sent_at, stamp->sent_at);
	sample_rate(path, env, stamp);
	sample_rtt(path, now, now - stamp->sent_at);
	sample_lump(path, now, count);
	if (stamp->sent_at >= path->round.began_at && now - path->round.began_at >= LEAST_ROUND)
		end_round(path, env);
	/* A drain does not go on for ever, since the queue may be somebody else's. */
	if ((path->state == HP_DRAIN || path->state == HP_PROBE_DOWN) &&
	    (path->in_flight <= cells_in(path, path->min_rtt) ||
	     path->rounds > (path->state == HP_DRAIN ? PLATEAU_ROUNDS : 0)))
		enter(path, HP_CRUISE, now);
	set_controls(path, count);
}

void hp_congestion_lost(struct hp_congestion *path, uint64_t sent_at)
{
	path->in_flight--;
	path->round.lost += sent_at >= path->reduced_at;
}

void hp_congestion_found(struct hp_congestion *path, uint64_t sent_at)
{
	if (sent_at >= path->reduced_at)
		path->round.lost -= path->round.lost != 0;
	else if (path->undo_losses && !--path->undo_losses)
		raise_rate(path, path->undo_rate);
}
