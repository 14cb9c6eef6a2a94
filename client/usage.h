/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The bytes that were used today, by the local clock, and their cap. Both outlast a restart. */
#ifndef CLIENT_USAGE_H
#define CLIENT_USAGE_H

#include <stdbool.h>
#include <stdint.h>

#define NO_CAP UINT64_MAX

/* A cap of 0 leaves the one that was last set. */
void usage_start(const char *folder, uint64_t cap);
/* `total` counts from this run's start. */
void usage_note(uint64_t total);
void usage_save(void);

uint64_t usage_today(void);
uint64_t usage_cap(void);

#endif
