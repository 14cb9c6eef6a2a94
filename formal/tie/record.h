/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Writes what the real engines do in the simulator as lines of a word and numbers; log.ml reads
 * them. record.c sees the rings and transport.c the shaper, since no file may see both.
 */
#ifndef RECORD_H
#define RECORD_H

#include <pacer/types.h>

#define SAY(word, ...)                                       \
	record_line(word, (const uint64_t[]){ __VA_ARGS__ }, \
		    sizeof((const uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t))

void record_line(const char *word, const uint64_t *numbers, size_t count);

/* The model has one session, so a record ends when an end begins to doubt its tunnel. */
void record_stop(void);

#endif
