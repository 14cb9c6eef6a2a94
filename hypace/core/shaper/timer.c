/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A binary heap of timers, so that an epoch costs only what is due in it. */
#include "shaper.h"

static void put(struct hp_shaper *shaper, struct hp_timer *timer, uint32_t place)
{
	shaper->heap[place] = timer;
	timer->place = place;
}

static void settle(struct hp_shaper *shaper, struct hp_timer *timer, uint32_t place)
{
	struct hp_timer **heap = shaper->heap;

	for (; place > 1 && heap[place / 2]->when > timer->when; place /= 2)
		put(shaper, heap[place / 2], place);
	while (2 * place <= shaper->timers) {
		uint32_t child = 2 * place;

		if (child < shaper->timers && heap[child + 1]->when < heap[child]->when)
			child++;
		if (heap[child]->when >= timer->when)
			break;
		put(shaper, heap[child], place);
		place = child;
	}
	put(shaper, timer, place);
}

void hp_timer_set(struct hp_shaper *shaper, struct hp_timer *timer, uint64_t when, hp_fire *fire)
{
	timer->when = when;
	timer->fire = fire;
	settle(shaper, timer, timer->place ? timer->place : ++shaper->timers);
}

void hp_timer_stop(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_timer *last;

	if (!timer->place)
		return;
	last = shaper->heap[shaper->timers--];
	if (last != timer)
		settle(shaper, last, timer->place);
	timer->place = 0;
}

void hp_timers_run(struct hp_shaper *shaper)
{
	while (shaper->timers && shaper->heap[1]->when <= shaper->env.now) {
		struct hp_timer *timer = shaper->heap[1];

		hp_timer_stop(shaper, timer);
		timer->fire(shaper, timer);
	}
}
