/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which of the latest numbers have been seen: packets, against replay, and slots, against copies.
 */
#ifndef HP_WINDOW_H
#define HP_WINDOW_H

#include "../base.h"

#define HP_WINDOW_WORDS 128
/* A word is cleared when the top enters it, so one word less is remembered for sure. */
#define HP_WINDOW ((HP_WINDOW_WORDS - 1) * 64ull)

struct hp_window {
	uint64_t top; /* one past the highest seen */
	uint64_t run; /* all from here to the top were seen */
	uint64_t bits[HP_WINDOW_WORDS];
};

static inline uint64_t hp_window_floor(const struct hp_window *window)
{
	return window->top > HP_WINDOW ? window->top - HP_WINDOW : 0;
}

/* What is too old to remember counts as seen. */
static inline bool hp_window_seen(const struct hp_window *window, uint64_t number)
{
	if (number >= window->top)
		return false;
	return number < hp_window_floor(window) ||
	       window->bits[number / 64 % HP_WINDOW_WORDS] >> number % 64 & 1;
}

static inline void hp_window_mark(struct hp_window *window, uint64_t number)
{
	if (number >= window->top) {
		uint64_t word = (window->top + 63) / 64;
		uint64_t end = hp_min(number / 64 + 1, word + HP_WINDOW_WORDS);

		for (; word < end; word++)
			window->bits[word % HP_WINDOW_WORDS] = 0;
		if (number > window->top)
			window->run = number;
		window->top = number + 1;
	}
	window->bits[number / 64 % HP_WINDOW_WORDS] |= 1ull << number % 64;
}

/* Goes down from `end` while numbers are seen, or are not, and returns the lowest of them. */
static inline uint64_t hp_window_descend(const struct hp_window *window, uint64_t end, bool seen)
{
	uint64_t floor = hp_window_floor(window);

	while (end > floor) {
		uint64_t word = window->bits[(end - 1) / 64 % HP_WINDOW_WORDS];
		uint64_t others = (seen ? ~word : word) << (63 - (end - 1) % 64);

		if (others)
			return hp_max(end - __builtin_clzll(others), floor);
		end = (end - 1) / 64 * 64;
	}
	return floor;
}

#endif
