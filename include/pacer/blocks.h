/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How a ring's offsets map to blocks, for both sides. Blocks are numbered from 1, and 0 means
 * unmapped. Tables are in shared memory, so whatever they hold, these functions stay inside the
 * pool, and their work is bounded by the offsets that the caller passes.
 */
#ifndef PACER_BLOCKS_H
#define PACER_BLOCKS_H

#include <pacer/ring.h>

/* Private to each side. Only the pool's owner uses the fields after count. */
struct pacer_pool {
	uint8_t *base;
	uint32_t count;
	uint32_t touched; /* blocks above this were never used, and so cost no memory */
	uint32_t stacked;
	uint32_t *stack; /* count entries; the last freed is the first reused */
};

static inline uint32_t pacer_pool_free(const struct pacer_pool *pool)
{
	return pool->count - pool->touched + pool->stacked;
}

/* Returns NULL for a bad number. The mask keeps a mispredicted branch inside the pool too. */
static inline uint8_t *pacer_block(const struct pacer_pool *pool, uint32_t number)
{
	uint32_t index = number - 1;
	uint64_t mask = (uint64_t)index - pool->count;

	__asm__("" : "+r"(mask));
	mask = (uint64_t)((int64_t)mask >> 63);
	return mask ? pool->base + (index & mask) * PACER_BLOCK : NULL;
}

static inline uint32_t *pacer_table_slot(uint32_t *tables, uint64_t offset)
{
	return &tables[offset / PACER_TABLE_SPAN % PACER_RING_TABLES];
}

static inline uint32_t *pacer_block_slot(uint8_t *table, uint64_t offset)
{
	return (uint32_t *)table + offset / PACER_BLOCK % PACER_TABLE_ENTRIES;
}

/* The address of a byte, good to the end of its block, or NULL if it is not mapped. */
static inline uint8_t *pacer_find(const struct pacer_pool *pool, uint32_t *tables, uint64_t offset)
{
	uint8_t *table = pacer_block(pool, pacer_load(*pacer_table_slot(tables, offset)));
	uint8_t *block =
		table ? pacer_block(pool, pacer_load(*pacer_block_slot(table, offset))) : NULL;

	return block ? block + offset % PACER_BLOCK : NULL;
}

static inline uint8_t *pacer_block_get(struct pacer_pool *pool, uint32_t *slot, bool zero)
{
	uint8_t *block = pacer_block(pool, pacer_load(*slot));
	uint32_t number;

	if (block || !pacer_pool_free(pool))
		return block;
	number = pool->stacked ? pool->stack[--pool->stacked] : ++pool->touched;
	block = pool->base + (size_t)(number - 1) * PACER_BLOCK;
	if (zero)
		__builtin_memset(block, 0, PACER_BLOCK); /* NOLINT: a pool has a base */
	pacer_store(*slot, number);
	return block;
}

static inline void pacer_block_put(struct pacer_pool *pool, uint32_t *slot)
{
	uint32_t number = pacer_load(*slot);

	pacer_store(*slot, 0);
	if (pacer_block(pool, number) && pool->stacked < pool->touched)
		pool->stack[pool->stacked++] = number;
}

/* As pacer_find(), but maps the byte if need be. NULL means that the pool is empty. */
static inline uint8_t *pacer_map(struct pacer_pool *pool, uint32_t *tables, uint64_t offset,
				 bool zero)
{
	uint8_t *table = pacer_block_get(pool, pacer_table_slot(tables, offset), true);
	uint8_t *block =
		table ? pacer_block_get(pool, pacer_block_slot(table, offset), zero) : NULL;

	return block ? block + offset % PACER_BLOCK : NULL;
}

/*
 * Gives back the blocks from the one that holds `from` to the last that lies wholly below `to`.
 * With `all`, nothing is mapped past the block that holds `to`, and that goes too.
 */
static inline void pacer_unmap(struct pacer_pool *pool, uint32_t *tables, uint64_t from,
			       uint64_t to, bool all)
{
	uint64_t end = to - to % PACER_BLOCK + (all ? PACER_BLOCK : 0);
	uint64_t offset = from - from % PACER_BLOCK;

	while (offset < end) {
		uint32_t *slot = pacer_table_slot(tables, offset);
		uint8_t *table = pacer_block(pool, pacer_load(*slot));
		uint64_t table_end = offset - offset % PACER_TABLE_SPAN + PACER_TABLE_SPAN;

		for (; table && offset < end && offset < table_end; offset += PACER_BLOCK)
			pacer_block_put(pool, pacer_block_slot(table, offset));
		if (all || table_end <= end)
			pacer_block_put(pool, slot);
		offset = table_end;
	}
}

#endif
