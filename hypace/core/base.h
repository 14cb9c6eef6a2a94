/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the engine has in place of a C library. */
#ifndef HP_BASE_H
#define HP_BASE_H

#include <pacer/mailbox.h>

#define HP_US 1000ull
#define HP_MS 1000000ull
#define HP_SECOND 1000000000ull

#define hp_container(pointer, type, member) \
	((type *)((char *)(pointer) - __builtin_offsetof(type, member)))
/* Marks a function that is called through a pointer. Xen's branch tracking must be told. */
#ifdef __XEN__
#define HP_INDIRECT cf_check
#else
#define HP_INDIRECT
#endif

#define hp_copy __builtin_memcpy
#define hp_zero(pointer, length) __builtin_memset(pointer, 0, length)

static inline uint64_t hp_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t hp_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* The nearest number whose low bits are `low`. Below zero it wraps to a huge one. */
static inline uint64_t hp_expand(uint32_t low, uint64_t close_to)
{
	return close_to + (int32_t)(low - (uint32_t)close_to);
}

static inline void hp_wipe(void *secret, size_t length)
{
	hp_zero(secret, length);
	__asm__ volatile("" : : "r"(secret) : "memory");
}

/* Starts to bring memory into the cache. */
static inline void hp_prefetch(const void *from, size_t length)
{
	const char *line = (const char *)from - (uintptr_t)from % 64;

	for (; line < (const char *)from + length; line += 64)
		__builtin_prefetch(line, 0, 2);
}

/* Takes the same time wherever the two differ. */
static inline bool hp_equal(const void *a, const void *b, size_t length)
{
	const volatile uint8_t *x = a, *y = b;
	uint8_t difference = 0;

	while (length--)
		difference |= x[length] ^ y[length];
	return !difference;
}

/* The wire is big-endian. */
static inline uint16_t hp_get16(const uint8_t *from)
{
	return from[0] << 8 | from[1];
}

static inline uint32_t hp_get32(const uint8_t *from)
{
	return (uint32_t)hp_get16(from) << 16 | hp_get16(from + 2);
}

static inline uint64_t hp_get64(const uint8_t *from)
{
	return (uint64_t)hp_get32(from) << 32 | hp_get32(from + 4);
}

static inline void hp_put16(uint8_t *to, uint16_t value)
{
	to[0] = value >> 8;
	to[1] = value;
}

static inline void hp_put32(uint8_t *to, uint32_t value)
{
	hp_put16(to, value >> 16);
	hp_put16(to + 2, value);
}

static inline void hp_put64(uint8_t *to, uint64_t value)
{
	hp_put32(to, value >> 32);
	hp_put32(to + 4, value);
}

/* Cuts up the host's memory at set-up. With no base, it only adds up the sizes. */
struct hp_arena {
	uint8_t *base;
	size_t used;
};

static inline size_t hp_align(size_t size)
{
	return (size + 63) / 64 * 64;
}

static inline void *hp_carve(struct hp_arena *arena, size_t count, size_t size)
{
	void *memory = arena->base ? arena->base + arena->used : NULL;

	arena->used += hp_align(count * size);
	return memory;
}

#endif
