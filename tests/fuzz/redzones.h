/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Included before each of the engine's files. The engine cuts its tables out of one piece of
 * memory, where ASan would miss an overrun from one into the next. This leaves poison between them.
 */
#include <sanitizer/asan_interface.h>

#define hp_carve hp_carve_tightly
#include "base.h"
#undef hp_carve

static inline void *hp_carve(struct hp_arena *arena, size_t count, size_t size)
{
	const size_t gap = 4096;
	uint8_t *memory = hp_carve_tightly(arena, 1, count * size + gap);

	if (memory)
		ASAN_POISON_MEMORY_REGION(memory + count * size, gap);
	return memory;
}
