/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HYPACED_UTIL_H
#define HYPACED_UTIL_H

#include <stddef.h>

#define HD_EXIT_FAILED 1
#define HD_EXIT_USAGE 2

#define hd_min(a, b) ((a) < (b) ? (a) : (b))
#define hd_max(a, b) ((a) > (b) ? (a) : (b))
#define hd_count(array) (sizeof(array) / sizeof((array)[0]))

/* For values that one thread writes and another only reports. */
#define hd_peek(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
#define hd_poke(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELAXED)

/* Standard error can block, so a core never logs. */
__attribute__((format(printf, 1, 2))) void hd_log(const char *format, ...);
__attribute__((format(printf, 2, 3), noreturn)) void hd_die(int status, const char *format, ...);

/* Zeros that are resident, locked where that is allowed, and left out of core dumps, or NULL. */
void *hd_map(size_t size);
void hd_unmap(void *memory, size_t size);

#endif
