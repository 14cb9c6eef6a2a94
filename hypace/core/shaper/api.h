/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The shaper, as engine.c sees it. The calls are those of hypace.h. */
#ifndef HP_SHAPER_API_H
#define HP_SHAPER_API_H

#include "../handoff.h"
#include "../hypace.h"

struct hp_shaper;

/* With an arena that has no base, only measures. */
struct hp_shaper *hp_shaper_create(struct hp_arena *arena, const struct pacer_limits *limits,
				   const struct hp_host *host);
/* Returns a random odd number for the filler's hash table. */
uint64_t hp_shaper_multiplier(struct hp_shaper *shaper);
void hp_shaper_join(struct hp_shaper *shaper, struct hp_filler *filler);
void hp_shaper_destroy(struct hp_shaper *shaper);

enum pacer_result hp_shaper_command(struct hp_shaper *shaper, uint64_t epoch,
				    struct pacer_command *command);
void hp_shaper_receive(struct hp_shaper *shaper, uint64_t epoch, const struct hp_path *path,
		       uint8_t *packet, size_t length);
unsigned int hp_shaper_prepare(struct hp_shaper *shaper, uint64_t epoch, struct hp_packet *packets,
			       uint8_t *buffer);
void hp_shaper_finish(struct hp_shaper *shaper, uint64_t epoch);
uint64_t hp_shaper_next_epoch(const struct hp_shaper *shaper);
void hp_shaper_owe(struct hp_shaper *shaper, uint64_t epoch);
const struct pacer_public_counters *hp_shaper_counters(const struct hp_shaper *shaper);

#endif
