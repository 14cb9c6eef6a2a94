/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A binary heap of timers, so that an epoch costs only what is due in it. */
#include "shaper.h"

static void put(struct hp_shaper *shaper, struct hp_alarm alarm, uint32_t place)
{
	shaper->heap[place] = alarm;
	alarm.timer->place = place;
}

static void settle(struct hp_shaper *shaper, struct hp_alarm alarm, uint32_t place)
{
	const struct hp_alarm *heap = shaper->heap;

	for (; place > 1 && heap[place / 2].when > alarm.when; place /= 2)
		put(shaper, heap[place / 2], place);
	while (2 * place <= shaper->timers) {
		uint32_t child = 2 * place;

		child += child < shaper->timers && heap[child + 1].when < heap[child].when;
		if (heap[child].when >= alarm.when)
			break;
		put(shaper, heap[child], place);
		place = child;
	}
	put(shaper, alarm, place);
}

void hp_timer_set(struct hp_shaper *shaper, struct hp_timer *timer, uint64_t when, hp_fire *fire)
{
	timer->when = when;
	timer->fire = fire;
	settle(shaper, (struct hp_alarm){ when, timer }, timer->place ?: ++shaper->timers);
}

void hp_timer_stop(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_alarm last;

	if (!timer->place)
		return;
	last = shaper->heap[shaper->timers--];
	if (last.timer != timer)
		settle(shaper, last, timer->place);
	timer->place = 0;
}

uint64_t hp_timers_due(const struct hp_shaper *shaper)
{
	return shaper->timers ? shaper->heap[1].when : HP_NEVER;
}

void hp_timers_run(struct hp_shaper *shaper)
{
	while (hp_timers_due(shaper) <= shaper->env.now) {
		struct hp_timer *timer = shaper->heap[1].timer;

		hp_timer_stop(shaper, timer);
		timer->fire(shaper, timer);
	}
}
